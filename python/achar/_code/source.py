"""A function's own source: finding it, proving that it is the running code, and compiling it."""

import __future__

import ast
import linecache
import re
import sys
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

from achar._code import bytecode

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag
_UNPARSABLE = (SyntaxError, ValueError, RecursionError)


class Source(NamedTuple):
    """One `def` or `lambda`, with what the compiler has to know of its surroundings."""

    text: str
    """At its original column. For a lambda, the rest of its lines is blank."""
    line: int
    flags: int
    """Those of `__future__` imports."""
    owner: str | None
    """The nearest enclosing class, after which private names are mangled."""
    free: tuple[str, ...]
    imports: tuple[str, ...]
    """The names it uses that its file imports. Calls through them compile differently."""

    def parse(self) -> Definition:
        is_lambda = re.match(r"\s*lambda\b", self.text)
        text = self.text if sys.version_info >= (3, 12) else _without_type_parameters(self.text)
        if is_lambda:
            text = f"(\n{text})"
        else:
            text = f"if 1:\n{text}" if text[0] in " \t" else f"\n{text}"
        tree = ast.increment_lineno(_parse(text, self.flags), self.line - 2)
        return next(node for node in ast.walk(tree) if isinstance(node, Definition))

    def compile(self, filename: str, qualname: str) -> CodeType:
        """The function's code for this Python. Nothing is run."""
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

    def lines(self) -> list[str]:
        """A file that holds nothing else, with the text at its original lines."""
        return ["\n"] * (self.line - 1) + _split(self.text)


class Found(NamedTuple):
    """A definition in a file."""

    node: Definition
    owner: str | None


class Listing(NamedTuple):
    """The definitions in a file, by name."""

    lines: list[str]
    definitions: dict[str, list[Found]]
    imports: frozenset[str]

    def source(self, found: Found, code: CodeType) -> Source:
        """The definition `found`, in the surroundings that `code` was compiled for."""
        used = {name.id for name in ast.walk(found.node) if isinstance(name, ast.Name)}
        return Source(
            _text_of(found.node, self.lines),
            code.co_firstlineno,
            code.co_flags & _FUTURE_FLAGS,
            found.owner,
            code.co_freevars,
            tuple(sorted(used & self.imports)),
        )


def find(code: CodeType, within: Source | None = None) -> Source | None:
    """The source that compiles to `code`: from `within`, or else from the file that `code` names."""
    if code.co_name == "<module>":
        return None
    for listing in [_listing_of(within)] if within else _listings(code):
        if source := _match(code, listing):
            return source
    return None


def listing_of_file(name: str) -> Listing | None:
    return _list("".join(linecache.getlines(name)))


def _listings(code: CodeType) -> Iterator[Listing]:
    """Each text that `code` may have been compiled from."""
    for text in _texts(code):
        if text and (listing := _list(text)):
            yield listing


def _texts(code: CodeType) -> Iterator[str]:
    name = code.co_filename
    yield "".join(linecache.getlines(name))
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield "".join(interactive(code))
    if name == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]
    try:  # After a reload, linecache is behind the file.
        with tokenize.open(name) as file:
            text = file.read()
    except (OSError, *_UNPARSABLE):
        return
    yield text


def _match(code: CodeType, listing: Listing) -> Source | None:
    wanted = bytecode.describe(code)
    candidates = [
        found
        for found in listing.definitions.get(code.co_name, ())
        if len(found.node.args.posonlyargs + found.node.args.args) == code.co_argcount
    ]
    # An edit elsewhere in the file may have moved the definition.
    candidates.sort(key=lambda found: abs(_first_line(found.node) - code.co_firstlineno))
    elsewhere = None
    for found in candidates:
        if elsewhere and _first_line(found.node) != code.co_firstlineno:
            break
        source = listing.source(found, code)
        # A notebook compiles each statement alone, blind to the imports of its cell.
        for attempt in dict.fromkeys((source, source._replace(imports=()))):
            try:
                compiled = attempt.compile(code.co_filename, code.co_qualname)
            except _UNPARSABLE:
                continue
            if bytecode.describe(compiled) == wanted:
                # Only columns tell apart lambdas on one line that differ in their defaults.
                if list(compiled.co_positions()) == list(code.co_positions()):
                    return attempt
                elsewhere = elsewhere or attempt
    return elsewhere


@lru_cache(maxsize=8)
def _list(text: str) -> Listing | None:
    try:
        tree = _parse(text, 0)
    except _UNPARSABLE:
        return None
    return Listing(_split(text), _definitions(tree, None), frozenset(_imported_names(tree)))


def _listing_of(source: Source) -> Listing:
    definitions = _definitions(source.parse(), source.owner)
    return Listing(source.lines(), definitions, frozenset(source.imports))


def _parse(text: str, flags: int) -> ast.Module:
    flags |= ast.PyCF_ONLY_AST
    with warnings.catch_warnings(action="ignore"):
        return compile(text, "<source>", "exec", flags, dont_inherit=True)


def _split(text: str) -> list[str]:
    """Unlike `splitlines`, breaks only where the compiler does."""
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]


def _definitions(tree: ast.AST, owner: str | None) -> dict[str, list[Found]]:
    definitions: dict[str, list[Found]] = {}
    pending = [(tree, owner)]
    while pending:
        node, owner = pending.pop()
        if isinstance(node, Definition):
            definitions.setdefault(getattr(node, "name", "<lambda>"), []).append(Found(node, owner))
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                pending.append((child, node.name))
            else:
                pending.append((child, owner))
    return definitions


def _imported_names(node: ast.AST) -> Iterable[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.alias):
            yield child.asname or child.name.partition(".")[0]
        elif not isinstance(child, Definition | ast.ClassDef | ast.expr):
            yield from _imported_names(child)


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _text_of(node: Definition, lines: list[str]) -> str:
    text = lines[_first_line(node) - 1 : node.end_lineno]
    if isinstance(node, ast.Lambda):
        # Columns count bytes of UTF-8.
        text[-1] = text[-1].encode()[: node.end_col_offset].decode(errors="replace") + "\n"
        text[0] = " " * node.col_offset + text[0].encode()[node.col_offset :].decode(
            errors="replace"
        )
    return "".join(text)


def _without_header(node: Definition) -> Definition:
    """Decorators, defaults and annotations belong to the enclosing code; their values are saved."""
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
    """Turns `def f[T](x)` into `def f   (x)`, for a Python that lacks the syntax."""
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
    """`code` with the qualified names under `old` moved under `new`."""
    if code.co_qualname != old and not code.co_qualname.startswith(f"{old}."):
        return code
    qualname = new + code.co_qualname[len(old) :]
    is_class = "__qualname__" in code.co_names and not code.co_flags & 1  # CO_OPTIMIZED

    def moved(constant: object) -> object:
        if type(constant) is CodeType:
            return _requalified(constant, old, new)
        return qualname if is_class and constant == code.co_qualname else constant

    return code.replace(co_qualname=qualname, co_consts=tuple(map(moved, code.co_consts)))
