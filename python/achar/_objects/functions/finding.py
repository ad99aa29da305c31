"""Finds a function's source, and checks that it compiles to the running code."""

import __future__

import ast
import dis
import linecache
import sys
import tokenize
import traceback
import warnings
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from achar._objects.functions import bytecode
from achar._objects.functions.source import Definition, Source, parse_text, split_lines

_FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag
_UNPARSABLE = (SyntaxError, ValueError, RecursionError)


class Found(NamedTuple):
    """A definition in a file, and the name of the nearest class around it."""

    node: Definition
    owner: str | None


class Listing(NamedTuple):
    """A parsed file: its lines, its function definitions by name, and the names it imports."""

    lines: list[str]
    definitions: dict[str, list[Found]]
    imports: frozenset[str]

    def source(self, found: Found, code: CodeType) -> Source:
        """Return the source of `found`, with the flags and free variables that `code` has."""
        used = {name.id for name in ast.walk(found.node) if isinstance(name, ast.Name)}
        return Source(
            _text_of(found.node, self.lines),
            code.co_firstlineno,
            code.co_flags & _FUTURE_FLAGS,
            found.owner,
            code.co_freevars,
            tuple(sorted(used & self.imports)),
        )


def find(code: CodeType, function: FunctionType | None) -> Source | None:
    """Return the source of `code` from its file, or `None` if it is missing or was edited.

    The body is checked against the bytecode, and the defaults against those of `function`.
    """
    if code.co_name == "<module>":
        return None
    for text in _texts(code):
        listing = _list(text)
        if listing and (match := _match(code, listing)):
            source, node = match
            if _has_running_header(code, function, node, text):
                return source
    return None


def find_within(code: CodeType, outer: Source) -> Source | None:
    """Find the source of `code` within `outer`, the saved source of the function around it."""
    definitions = _definitions(outer.parse(), outer.owner)
    match = _match(code, Listing(outer.lines(), definitions, frozenset(outer.imports)))
    return match[0] if match else None


def written(file: str, name: str) -> list[Definition]:
    """List every definition of `name` in a file."""
    listing = _list("".join(linecache.getlines(file)))
    return [found.node for found in listing.definitions.get(name, ())] if listing else []


def _texts(code: CodeType) -> Iterator[str]:
    name = code.co_filename
    yield "".join(linecache.getlines(name))
    if interactive := getattr(linecache, "_getlines_from_code", None):
        yield "".join(interactive(code))
    if name == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        yield sys.orig_argv[-len(sys.argv)]
    try:  # After a reload, linecache holds the old text.
        with tokenize.open(name) as file:
            text = file.read()
    except (OSError, *_UNPARSABLE):
        return
    yield text


def _match(code: CodeType, listing: Listing) -> tuple[Source, Definition] | None:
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
        for attempt in _variants(listing.source(found, code)):
            try:
                compiled = attempt.compile(code.co_filename, code.co_qualname)
            except _UNPARSABLE:
                continue
            if bytecode.describe(compiled) == wanted:
                # Only columns tell apart lambdas on one line that differ in their defaults.
                if list(compiled.co_positions()) == list(code.co_positions()):
                    return attempt, found.node
                elsewhere = elsewhere or (attempt, found.node)
    return elsewhere


def _variants(source: Source) -> Iterator[Source]:
    # A notebook compiles each statement separately, so the compiler sees none of the imports.
    for imports in dict.fromkeys((source.imports, ())):
        yield source._replace(imports=imports)
        if "super" in source.text:
            yield source._replace(imports=(*imports, "super"))


def _has_running_header(
    code: CodeType, function: FunctionType | None, node: Definition, text: str
) -> bool:
    """Whether the decorators and defaults of `node` appear to be the ones that were executed."""
    running = None if isinstance(node, ast.Lambda) else _running_module(code)
    written = _compile_module(text) if running else None
    if running and written:
        line = _first_line(node)
        on_line = (one for one in bytecode.nested(written) if one.co_firstlineno == line)
        same = next((one for one in on_line if one.co_name == code.co_name), None)
        return written == running or (
            same is not None and _header_operands(written, same) == _header_operands(running, code)
        )
    return function is None or _has_defaults(function, node.args)


def _running_module(code: CodeType) -> CodeType | None:
    """Return the module-level code that defined `code`, which exists only while it is running."""
    # Keep no frame in a variable: this frame would be in a cycle, and keep the saved object alive.
    running = [
        frame.f_code
        for top in sys._current_frames().values()
        for frame, _ in traceback.walk_stack(top)
    ]
    for module in running:
        is_its_file = module.co_name == "<module>" and module.co_filename == code.co_filename
        if is_its_file and any(one is code for one in bytecode.nested(module)):
            return module
    return None


@lru_cache(maxsize=2)
def _compile_module(text: str) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(text, "<source>", "exec", dont_inherit=True)
    except _UNPARSABLE:
        return None


def _header_operands(module: CodeType, code: CodeType) -> list[Any]:
    """List the names, constants and operators in the decorators and defaults of `code`."""
    parent = next(
        one for one in bytecode.nested(module) if any(part is code for part in one.co_consts)
    )
    operands: list[Any] = []
    for step in dis.get_instructions(parent):
        if step.argval is code:
            break
        line = step.positions.lineno if step.positions else None
        if line is not None and line < code.co_firstlineno:
            operands.clear()
        elif step.opcode in dis.hasconst or bytecode.loads_literal(step):
            operands.append(bytecode.describe(step.argval))
        elif isinstance(step.argval, str) or step.opname == "BINARY_OP":
            operands.append(step.argval)
    return operands


def _has_defaults(function: FunctionType, arguments: ast.arguments) -> bool:
    """Whether the function's defaults match those of `arguments` that are constants."""
    positional, by_name = function.__defaults__ or (), function.__kwdefaults__ or {}
    written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
    values = [*positional, *by_name.values()]
    return len(written) == len(values) and all(
        bytecode.describe(node.value) == bytecode.describe(value)
        for node, value in zip(written, values, strict=True)
        if isinstance(node, ast.Constant)
    )


@lru_cache(maxsize=8)
def _list(text: str) -> Listing | None:
    try:
        tree = parse_text(text, 0)
    except _UNPARSABLE:
        return None
    return Listing(split_lines(text), _definitions(tree, None), frozenset(_imported_names(tree)))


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
