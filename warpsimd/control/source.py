"""Finds the syntax tree of a function, and makes sure that it is the code that Python would run."""

import __future__

import ast
import copy
import dis
import inspect
import linecache
import sys
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple

RUNTIME = "__warpsimd__"  # the free variable through which rewritten code reaches its hooks
RECEIVED = "__warpsimd_sources__"  # the global in which an unpickled function has the texts that came with it
NO_FILE = "<dynamic-code>"  # what cloudpickle puts in place of a file's name

_NAMING = {*dis.hasconst, *dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare}
_OPERATORS = ("UNARY_", "IS_OP", "CONTAINS_OP", "CALL_INTRINSIC_1")
_parsing = threading.RLock()


def parse(text: str) -> ast.Module:
    """Some releases of Python keep one depth counter for all threads, and raise if two parse at once."""
    with _parsing:
        return ast.parse(text)


class NoSource(Exception):
    """Its message completes "this function runs as plain Python because"."""


class Definition(NamedTuple):
    text: str  # of its whole file
    node: ast.FunctionDef | ast.Lambda
    owner: str  # the class around it, which private names are mangled with
    imports: Sequence[ast.stmt] = ()  # of its module, which change how Python compiles `module.function()`

    def compile(self, original: CodeType, node: ast.FunctionDef | ast.Lambda) -> CodeType:
        """`node` as if it stood where the original does. Nothing runs."""
        inner = copy.copy(node)
        inner.args = ast.arguments(**{**dict(ast.iter_fields(node.args)), "defaults": []})
        inner.args.kw_defaults = [None] * len(inner.args.kwonlyargs)
        if isinstance(inner, ast.FunctionDef):
            vars(inner).update(name="__inner__", decorator_list=[], type_params=[])
        variables = ", ".join([RUNTIME, *original.co_freevars])
        module = parse(f"def outer({variables}):\n class ___{self.owner.lstrip('_')}: pass")
        owner = module.body[0].body[0]  # type: ignore[attr-defined]
        owner.body = [inner if isinstance(inner, ast.stmt) else ast.Expr(inner)]
        module.body[:0] = self.imports
        flags = original.co_flags & __future__.annotations.compiler_flag
        code = compile(
            ast.fix_missing_locations(module), original.co_filename, "exec", flags, dont_inherit=True
        )
        for _ in range(3):
            *_, code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
        return code


def definition_of(function: FunctionType) -> Definition:
    code, has_text = function.__code__, False
    for text in filter(None, _texts(function)):
        has_text = True
        if definition := _definition_in(text, code, "@pytest_ar" in function.__globals__):
            return definition
    if has_text and not code.co_filename.startswith("<"):
        raise NoSource("its file no longer matches the code that was imported: reload the module")
    raise NoSource(
        "its source cannot be found, as under exec(): define it in a file or a notebook cell, or put its "
        "text in linecache.cache under the file name that is given to compile()"
    )


def received_texts(function: FunctionType) -> tuple[str, ...]:
    texts, file = function.__globals__.get(RECEIVED, {}), function.__code__.co_filename
    return tuple(texts.values()) if file == NO_FILE else (texts.get(file, ""),)


def _texts(function: FunctionType) -> Iterator[str]:
    file = function.__code__.co_filename
    yield from received_texts(function)
    if file == NO_FILE:
        file = function.__globals__.get("__file__") or file
    yield "".join(linecache.getlines(file, function.__globals__))
    with suppress(OSError):  # this reads a file afresh, and knows the interactive prompt
        yield "".join(inspect.findsource(function)[0])
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]


@lru_cache(maxsize=256)  # a scheduler pickles a function again for each task
def _definition_in(text: str, code: CodeType, is_from_pytest: bool) -> Definition | None:
    candidates = _definitions(text).get(code.co_firstlineno, [])
    matches = [x for x in candidates if _is_source_of(x, code, is_from_pytest)]
    return matches[0] if len(matches) == 1 else None


@lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, list[Definition]]:
    found: dict[int, list[Definition]] = {}
    imports: list[ast.stmt] = []

    def search(node: ast.AST, owner: str, is_global: bool) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom) and is_global:
            names = (alias.asname or alias.name for alias in node.names if alias.name != "*")
            imports.extend(ast.Import([ast.alias(name)]) for name in names)
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min(x.lineno for x in [node, *getattr(node, "decorator_list", [])])
            found.setdefault(first, []).append(Definition(text, node, owner, imports))
        for child in ast.iter_child_nodes(node):
            is_inside = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            search(child, node.name if isinstance(node, ast.ClassDef) else owner, is_global and not is_inside)

    with suppress(SyntaxError):
        search(parse(text), "", True)
    return found


def _is_source_of(definition: Definition, code: CodeType, is_from_pytest: bool) -> bool:
    """pytest rewrites asserts, so they are skipped. A notebook compiles a function apart from the imports."""
    asserts = [node for node in ast.walk(definition.node) if is_from_pytest and isinstance(node, ast.Assert)]
    skipped = {line for node in asserts for line in range(node.lineno, (node.end_lineno or 0) + 1)}
    expected = set(_landmarks(code, skipped))
    with suppress(SyntaxError):
        for variant in (definition, definition._replace(imports=())):
            if set(_landmarks(variant.compile(code, variant.node), skipped)) == expected:
                return True
    return False


def _landmarks(code: CodeType, skipped: set[int]) -> Iterator[Hashable]:
    """Where each instruction's expression ends, and the name or the constant that it uses."""
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for op in dis.get_instructions(code):
        _, line, _, column = op.positions or [None] * 4
        if isinstance(op.argval, CodeType):
            yield from _landmarks(op.argval, skipped)
        elif line is not None and line not in skipped and op.opname not in ("RESUME", "NOP") and column != 0:
            is_named = op.opcode in _NAMING or op.opname == "BINARY_OP"
            used = code.co_consts[op.arg or 0] if op.opcode in dis.hasconst else op.argval
            detail = used if isinstance(used, frozenset) else repr(used)
            yield line, column, detail if is_named and "<locals>" not in detail else None
            if op.opname.startswith(_OPERATORS):
                yield line, column, op.opname, op.arg
