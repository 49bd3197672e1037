"""The last pass, which turns a function's control flow into calls of `hooks`, with each body as a closure.

    if test:                    def then():
        x = 1                       nonlocal x, y
        break           -->         x = 1
                                    return hooks.Jump("break")
                                if jump := hooks.if_(hooks.truth(test), then, None):
                                    return jump

The hook can then run either body, or both. Every variable lives in a cell, which the tracer can read and set
between the paths of a branch. A closure cannot `break` out of its caller's loop, so it returns a `Jump`, and
each enclosing closure passes that on. Nested functions are left as they are, and rewritten when called.
"""

import ast
import copy
from collections.abc import Callable, Iterable, Iterator
from types import CodeType
from typing import Any, TypeVar

from warpsimd.control.rewriting.instrument_checks import instrument_checks
from warpsimd.control.rewriting.instrument_reads import instrument_reads
from warpsimd.control.rewriting.nodes import (
    BODY_PREFIX,
    ITEM_VARIABLE,
    JUMP_VARIABLE,
    MANAGER_PREFIX,
    called_hook,
    has_jump,
    hook_call,
    load,
    store,
    wrap_in_hook,
)
from warpsimd.reflection.source import Definition, NoSource, parse
from warpsimd.user_code import top_package

_Node = TypeVar("_Node", bound=ast.AST)

_NESTED_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
# Each of these builtins reads its caller's local variables, when it is given this number of arguments.
_READ_LOCALS = {"dir": 0, "eval": 1, "exec": 1, "locals": 0, "vars": 0}


def rewritten_code(definition: Definition, original: CodeType) -> CodeType:
    """Runs all the passes, and compiles the result. It raises `NoSource` for syntax that is not supported.

    The new function has the original's parameters, and this form:

        def function(parameters):
            local: object                    # makes each local a variable of this scope, still unbound
            def __body1__(): ...
            return hooks.run_function(__body1__)
    """
    node = copy.deepcopy(definition.node)
    body: list[ast.stmt] = (
        node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
    )
    if any(isinstance(x, ast.TryStar) for x in _nodes_of_scope(body)):
        raise NoSource("it uses except*")
    rewriter = _Rewriter(node.args, body, original)
    declarations = [ast.AnnAssign(store(x), load("object"), simple=1) for x in sorted(rewriter.locals)]
    closure = rewriter.closure(instrument_checks(instrument_reads(body)))
    function: Any = parse("def function(): pass").body[0]
    function.args = node.args
    function.body = [*declarations, closure, ast.Return(hook_call("run_function", load(closure.name)))]
    code = definition.compile(original, ast.copy_location(function, node))
    return _with_original_name(code, original)


def code_with_watched_calls(definition: Definition, original: CodeType) -> CodeType:
    """Only turns each `f(x)` into `hooks.callee(f)(x)`. This is for the "python" backend."""
    node = copy.deepcopy(definition.node)
    body = node.body if isinstance(node.body, list) else [node.body]
    for call in [x for x in _nodes_of_scope(body) if isinstance(x, ast.Call)]:
        call.func = wrap_in_hook("callee", call.func)
    return _with_original_name(definition.compile(original, node), original)


def _with_original_name(code: CodeType, original: CodeType) -> CodeType:
    """Renames the generated functions, so that tracebacks show the name of the user's function."""
    constants = [_with_original_name(x, original) if isinstance(x, CodeType) else x for x in code.co_consts]
    is_generated = code.co_name.startswith(("__inner__", BODY_PREFIX))
    name = original.co_name if is_generated else code.co_name
    return code.replace(co_consts=tuple(constants), co_name=name)


def _nodes_of_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Walks the nodes, but skips the bodies of nested scopes and the targets of comprehensions."""
    for node in nodes:
        yield node
        skipped_field = None
        if isinstance(node, ast.comprehension):
            skipped_field = "target"
        elif isinstance(node, _NESTED_SCOPES):
            skipped_field = "body"
        for field, value in ast.iter_fields(node):
            if field != skipped_field:
                children = value if isinstance(value, list) else [value]
                yield from _nodes_of_scope([x for x in children if isinstance(x, ast.AST)])


def _bound_name(node: ast.AST) -> str | None:
    """Returns the name of the variable that the node binds or deletes, if there is one."""
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or top_package(node.name)
    # Definitions, exception handlers and patterns keep the name that they bind in one of these fields.
    name = getattr(node, "rest", None) or getattr(node, "name", None)
    return name if isinstance(name, str) else None


def _is_rectangular(loop: ast.For) -> bool:
    """Whether no inner loop's iterable names a variable that this loop assigns, as in a triangle."""
    nodes = list(_nodes_of_scope(loop.body))
    assigned = {*map(_bound_name, [*ast.walk(loop.target), *nodes])}
    inner_iterables = (x.iter for x in nodes if isinstance(x, ast.For | ast.comprehension))
    parts = (part for iterable in inner_iterables for part in ast.walk(iterable))
    return not any(isinstance(x, ast.Name) and x.id in assigned for x in parts)


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _deferred(expression: ast.expr) -> ast.expr:
    """Returns `lambda: expression`, so that the hook decides whether and when it is evaluated."""
    return ast.Lambda(_parameters(), expression)


def _at(new: _Node, old: Any) -> _Node:
    """Puts a new node on the first line of an old one.

    If it spanned the whole statement, Python would credit a call in it to the statement's last line.
    """
    vars(new).update(lineno=old.lineno, end_lineno=old.lineno, col_offset=0, end_col_offset=0)
    return new


class _Rewriter(ast.NodeTransformer):
    def __init__(self, parameters: ast.arguments, body: list[ast.stmt], original: CodeType) -> None:
        nodes = list(_nodes_of_scope(body))
        self.globals = {name for x in nodes if isinstance(x, ast.Global) for name in x.names}
        nonlocals = {name for x in nodes if isinstance(x, ast.Nonlocal) for name in x.names}
        self.parameters = [x.arg for x in ast.iter_child_nodes(parameters) if isinstance(x, ast.arg)]
        bound = {*filter(None, map(_bound_name, nodes))}
        self.locals = bound - self.globals - nonlocals - {*self.parameters}
        self.assignable = sorted({*self.parameters, *self.locals, *nonlocals})  # by every closure
        self.visible = [*self.assignable, *original.co_freevars]  # to `locals()`
        self.may_use_super = "__class__" in original.co_freevars and original.co_argcount > 0
        self.closure_count = 0

    def visit(self, node: Any) -> Any:
        """Rewrites a node of this scope, and gives each new node the line of the one that it replaces."""
        if isinstance(node, ast.FunctionDef | ast.Lambda):  # Its defaults are evaluated in this scope.
            node.args.defaults = [self.visit(x) for x in node.args.defaults]
            node.args.kw_defaults = [x and self.visit(x) for x in node.args.kw_defaults]
        if isinstance(node, _NESTED_SCOPES):
            return node
        new = super().visit(node)
        for x in new if isinstance(new, list) else [new]:
            if not hasattr(x, "lineno") and hasattr(node, "lineno"):
                _at(x, node)
        return new

    def statements(self, body: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in body:
            new = self.visit(statement)
            result += new if isinstance(new, list) else [new]
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete):
                result.append(_at(ast.Expr(hook_call("check_aliases")), statement))
        return result

    def closure(self, body: list[ast.stmt], *parameters: str) -> ast.FunctionDef:
        """Returns the definition of a function that runs the rewritten body on the shared variables."""
        self.closure_count += 1
        function: Any = parse(f"def {BODY_PREFIX}{self.closure_count}__(): pass").body[0]
        declarations = ast.Nonlocal(self.assignable), ast.Global(sorted(self.globals))
        function.args = _parameters(*parameters)
        function.body = [*(x for x in declarations if x.names), *self.statements(body)]
        return _at(function, body[0])

    def else_closure(self, node: ast.If | ast.While | ast.For) -> ast.FunctionDef | None:
        return self.closure(node.orelse) if node.orelse else None

    def emit_control_flow(
        self, node: ast.stmt, hook: str, *args: ast.FunctionDef | ast.expr | None
    ) -> list[ast.stmt]:
        """Returns statements that define the closures among `args`, call the hook, and pass on its jump."""
        passed = [load(x.name) if isinstance(x, ast.FunctionDef) else x or ast.Constant(None) for x in args]
        call = ast.NamedExpr(store(JUMP_VARIABLE), hook_call(hook, *passed))
        closures = [x for x in args if isinstance(x, ast.FunctionDef)]
        return [*closures, _at(ast.If(call, [ast.Return(load(JUMP_VARIABLE))], []), node)]

    def condition(self, node: ast.expr) -> ast.expr:
        """Rewrites an expression of which only the truth matters.

        Each operand of an `and` or an `or` in it becomes a bool first, so the operands may differ in type.
        """
        if isinstance(node, ast.BoolOp):
            return self.short_circuit(node, [self.condition(value) for value in node.values])
        if isinstance(node, ast.IfExp):
            return _at(self.if_expression(node, self.condition), node)
        return _at(hook_call("truth", self.visit(node)), node)

    def if_expression(self, node: ast.IfExp, rewrite_side: Callable[[ast.expr], ast.expr]) -> ast.expr:
        sides = (_deferred(rewrite_side(side)) for side in (node.body, node.orelse))
        return hook_call("if_expression", self.condition(node.test), *sides)

    def short_circuit(self, node: ast.BoolOp, operands: list[ast.expr]) -> ast.expr:
        hook = "and_" if isinstance(node.op, ast.And) else "or_"
        return _at(hook_call(hook, operands[0], *map(_deferred, operands[1:])), node)

    # Statements

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        otherwise = self.else_closure(node)
        test, then = self.condition(node.test), self.closure(node.body)
        return self.emit_control_flow(node, "if_", test, then, otherwise)

    def visit_While(self, node: ast.While) -> list[ast.stmt]:
        is_endless = ast.Constant(isinstance(node.test, ast.Constant))
        test, otherwise = _deferred(self.condition(node.test)), self.else_closure(node)
        return self.emit_control_flow(node, "while_", test, self.closure(node.body), otherwise, is_endless)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        """The body's closure takes the item as its parameter, and begins by assigning it to the target."""
        is_rectangular = ast.Constant(_is_rectangular(node))
        assignment = _at(ast.Assign([node.target], load(ITEM_VARIABLE)), node)
        body, otherwise = self.closure([assignment, *node.body], ITEM_VARIABLE), self.else_closure(node)
        return self.emit_control_flow(node, "for_", self.visit(node.iter), body, otherwise, is_rectangular)

    def visit_Break(self, node: ast.Break) -> ast.stmt:
        return ast.Return(hook_call("Jump", ast.Constant("break")))

    def visit_Continue(self, node: ast.Continue) -> ast.stmt:
        return ast.Return(hook_call("Jump", ast.Constant("continue")))

    def visit_Return(self, node: ast.Return) -> ast.stmt:
        value = self.visit(node.value or ast.Constant(None))
        return ast.Return(hook_call("Jump", ast.Constant("return"), value))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        """It becomes `if __debug__: if not test: hooks.assertion_failed(message)`."""
        message = [node.msg] if node.msg else []
        failure = _at(ast.Expr(hook_call("assertion_failed", *message)), node)
        check = _at(ast.If(ast.UnaryOp(ast.Not(), node.test), [failure], []), node)
        return ast.If(load("__debug__"), self.visit(ast.fix_missing_locations(check)), [])

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        return ast.Raise(node.exc and hook_call("before_raise", self.visit(node.exc)), node.cause)

    def try_or_with(
        self, node: ast.stmt, kind: str, body: list[ast.stmt], catcher: ast.expr | None = None
    ) -> list[ast.stmt]:
        """Rewrites one clause, which may be empty. The statement around it stays Python's own."""
        if not body:
            return []
        get_catcher = catcher and _deferred(catcher)
        return self.emit_control_flow(
            node, "try_or_with", ast.Constant(kind), self.closure(body), get_catcher
        )

    def visit_Try(self, node: ast.Try) -> ast.stmt:
        caught = [handler.type or load("BaseException") for handler in node.handlers]
        if has_jump(node.finalbody):  # Such a `finally` drops any exception.
            caught.append(load("BaseException"))
        node.body = self.try_or_with(node, "try", node.body, ast.Tuple(caught, ast.Load()))
        for handler in node.handlers:
            handler.body = self.try_or_with(node, "try", handler.body)
        node.orelse = self.try_or_with(node, "try", node.orelse)
        node.finalbody = self.try_or_with(node, "try", node.finalbody)
        return node

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        """Each manager gets a `with` of its own, and a variable, so that the hook can examine the manager."""
        first, *others = node.items
        body: list[ast.stmt] = [_at(ast.With(others, node.body), node)] if others else node.body
        first, manager = self.visit(first), f"{MANAGER_PREFIX}{self.closure_count}__"
        assignment = ast.Assign([store(manager)], first.context_expr)
        first.context_expr = load(manager)
        return [assignment, ast.With([first], self.try_or_with(node, "with", body, load(manager)))]

    def visit_Match(self, node: ast.Match) -> ast.stmt:
        """It stays Python's own `match`, since its subject must be a constant."""
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self.statements(case.body)
        patterns = (x for case in node.cases for x in ast.walk(case.pattern))
        tests_identity = any(isinstance(x, ast.MatchSingleton) and x.value is not None for x in patterns)
        subject = hook_call("match_subject", self.visit(node.subject), ast.Constant(tests_identity))
        return ast.Match(subject, node.cases)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
        """The annotation is dropped, since Python does not allow one on a `nonlocal` variable."""
        return ast.Assign([self.visit(node.target)], self.visit(node.value)) if node.value else ast.Pass()

    def visit_Global(self, node: ast.stmt) -> ast.stmt:
        """The statement is dropped, since every closure begins with these declarations."""
        return ast.Pass()

    visit_Nonlocal = visit_Global

    # Expressions

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self.short_circuit(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return hook_call("not_", self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self.if_expression(node, self.visit)

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp) -> ast.expr:
        """`[x for ...]` becomes `[*(x for ...)]`, since a generator expression has a scope of its own.

        Python 3.12 inlines a comprehension, and then confuses its variables with nonlocals of the same name.
        """
        items = self.visit(ast.copy_location(ast.GeneratorExp(node.elt, node.generators), node))
        starred: list[ast.expr] = [ast.Starred(items, ast.Load())]
        return ast.List(starred, ast.Load()) if isinstance(node, ast.ListComp) else ast.Set(starred)

    visit_SetComp = visit_ListComp

    def visit_DictComp(self, node: ast.DictComp) -> ast.expr:
        pairs = ast.GeneratorExp(ast.Tuple([node.key, node.value], ast.Load()), node.generators)
        return hook_call("builtin_dict", self.visit(ast.copy_location(pairs, node)))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        links: list[ast.expr] = []
        for op, right in zip(node.ops, node.comparators, strict=True):
            links += ast.Constant(type(op).__name__), _deferred(self.visit(right))
        return hook_call("compare", self.visit(node.left), *links)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        """`:=` becomes a call, since inside one of the generated lambdas it would bind a new variable."""
        if node.target.id not in self.assignable:
            raise NoSource("it binds a global with :=")
        return hook_call("assign", _deferred(load(node.target.id)), self.visit(node.value))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.id if isinstance(node.func, ast.Name) else ""
        if called_hook(node):
            return node
        if self.may_use_super and name == "super" and not node.args:
            # With no arguments, it would take the closure's first parameter for `self`.
            node.args = [load("__class__"), load(self.parameters[0])]
            return node
        if len(node.args) == _READ_LOCALS.get(name) and not node.keywords:
            variables = _deferred(ast.List([load(x) for x in self.visible], ast.Load()))
            node.func = hook_call("with_locals", node.func, hook_call("callee", node.func), variables)
        else:
            node.func = ast.copy_location(hook_call("callee", node.func), node.func)
        return hook_call("check_aliases", node)
