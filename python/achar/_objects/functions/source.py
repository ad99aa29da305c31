"""Holds one function's source, and compiles it without the rest of its file."""

import ast
import re
import sys
import tokenize
import warnings
from types import CodeType
from typing import NamedTuple

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Source(NamedTuple):
    """One `def` or `lambda`, with the context that the compiler needs."""

    text: str
    """Indented as in the file. For a lambda, the other text on its lines is blanked out."""
    line: int
    flags: int
    """The compiler flags of the file's `__future__` imports."""
    owner: str | None
    """The nearest enclosing class, whose name is used to mangle private names."""
    free: tuple[str, ...]
    imports: tuple[str, ...]
    """Names that compile differently because the file imports them or, for `super`, mentions it."""

    def parse(self) -> Definition:
        text = self.text if sys.version_info >= (3, 12) else _without_type_parameters(self.text)
        if re.match(r"\s*lambda\b", text):
            text = f"(\n{text})"
        elif text[0] in " \t":
            text = f"if 1:\n{text}"
        else:
            text = f"\n{text}"
        tree = ast.increment_lineno(parse_text(text, self.flags), self.line - 2)
        return next(node for node in ast.walk(tree) if isinstance(node, Definition))

    def compile(self, filename: str, qualname: str) -> CodeType:
        """Compile the function for this Python. Nothing is run."""
        node = _without_header(self.parse())
        scope = ast.parse("def scope(): pass").body[0]
        assert isinstance(scope, ast.FunctionDef)
        scope.args.args = [ast.arg(name) for name in self.free]
        if isinstance(node, ast.Lambda):
            scope.body = [ast.Expr(node)]
        elif _mangled(node.name, self.owner) in self.free:
            scope.body = [node]
        else:
            scope.body = [ast.Global([node.name]), node]
        body: list[ast.stmt] = [ast.Import([ast.alias(name)]) for name in self.imports]
        if self.owner:
            owner = ast.parse("class Owner: pass").body[0]
            assert isinstance(owner, ast.ClassDef)
            owner.name, owner.body = self.owner, [scope]
            body.append(owner)
        else:
            body.append(scope)
        module = ast.fix_missing_locations(ast.Module(body, []))
        with warnings.catch_warnings(action="ignore"):
            code = compile(module, filename, "exec", self.flags, dont_inherit=True)
        for _ in range(3 if self.owner else 2):
            code = next(part for part in code.co_consts if type(part) is CodeType)
        return _requalified(code, code.co_qualname, qualname)

    def without_comments(self) -> "Source":
        """Drop the comments, except the type comments that TorchScript reads. No code moves."""
        # Inside brackets, the tokenizer accepts a `def` or a `lambda` with any indentation.
        lines = ["(\n", *split_lines(self.text), ")\n"]
        for token in list(tokenize.generate_tokens(iter(lines).__next__)):
            if token.type == tokenize.COMMENT:
                row, column = token.start
                kept = re.match(r"(# type: (?!ignore)[^#]*)?", token.string)
                lines[row - 1] = f"{lines[row - 1][:column]}{kept and kept[0]}".rstrip() + "\n"
        return self._replace(text="".join(lines[1:-1]))

    def lines(self) -> list[str]:
        """Return the lines of a file that holds only the text, at its original line numbers."""
        return ["\n"] * (self.line - 1) + split_lines(self.text)


def parse_text(text: str, flags: int) -> ast.Module:
    flags |= ast.PyCF_ONLY_AST
    with warnings.catch_warnings(action="ignore"):
        return compile(text, "<source>", "exec", flags, dont_inherit=True)


def split_lines(text: str) -> list[str]:
    """Split at newlines only, as the compiler does and `splitlines` does not."""
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]


def _without_header(node: Definition) -> Definition:
    """Strip decorators, defaults and annotations, which the enclosing code evaluates."""
    arguments = node.args
    arguments.defaults, arguments.kw_defaults = [], [None] * len(arguments.kwonlyargs)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if not isinstance(node, ast.Lambda):
        # The first decorator sets the code's first line.
        node.decorator_list = [
            ast.copy_location(ast.Constant(None), first) for first in node.decorator_list[:1]
        ]
        node.returns = None
        vars(node)["type_params"] = []
    return node


def _without_type_parameters(text: str) -> str:
    """Turn `def f[T](x)` into `def f   (x)`, for a Python that lacks the syntax."""
    first = re.search(r"^\s*(?:async\s+)?def\s+\w+\s*(\[?)", text, re.MULTILINE)
    if not first or not first[1]:
        return text
    start, depth = first.start(1), 0
    for bracket in re.compile(r"[][]").finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            blank = re.sub(r"[^\n]", " ", text[start : bracket.end()]).replace("\n", "\\\n")
            return text[:start] + blank + text[bracket.end() :]
    return text


def _mangled(name: str, owner: str | None) -> str:
    if owner and owner.strip("_") and name.startswith("__") and not name.endswith("__"):
        return f"_{owner.lstrip('_')}{name}"
    return name


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    """Replace the prefix `old` with `new` in the qualified names of `code` and its nested code."""
    if code.co_qualname != old and not code.co_qualname.startswith(f"{old}."):
        return code
    qualname = new + code.co_qualname[len(old) :]
    is_class = "__qualname__" in code.co_names and not code.co_flags & 1  # CO_OPTIMIZED

    def moved(constant: object) -> object:
        if type(constant) is CodeType:
            return _requalified(constant, old, new)
        return qualname if is_class and constant == code.co_qualname else constant

    return code.replace(co_qualname=qualname, co_consts=tuple(map(moved, code.co_consts)))
