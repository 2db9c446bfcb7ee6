"""Read a ``step`` or ``reset`` that someone has overridden, to see whether it only passes the call on.

Playing the environment could not settle that: an override may act on one step in a million, and a logger would record
the play. The reading errs towards "no". It follows the object's own methods, but takes other functions on trust.
"""

import ast
import inspect
import textwrap
from collections import Counter
from typing import Any

import numpy as np

TABLES = ("P", "initial_state_distrib")
DYNAMICS = (*TABLES, "s", "fickle_passenger")  # what a toy-text environment's step and reset depend on
PLUMBING = ("step", "reset", "env")
LOOKING = ("render", "encode", "decode", "action_mask")  # an environment's methods that leave it alone
READING = ("get", "copy", "item", "tolist", "argmax", "shape", "dtype")  # the same, for arrays and dictionaries
KEPT = {"step": 3, "reset": 1}  # how many results matter: not the truncation, nor the info


def passes_on(layer: Any, method: Any, name: str) -> bool:
    """Whether a method calls the one below it once, with its own arguments, returns the result and does no more.

    Args:
        layer: The wrapper or environment that has the method.
        method: The function, as its class holds it.
        name: ``"step"`` or ``"reset"``.
    """
    function = _parsed(method)
    if function is None:
        return False
    calls = [node for node in ast.walk(function) if isinstance(node, ast.Call) and _is_call_below(node, layer, name)]
    if len(calls) != 1:
        return False
    call = calls[0]
    loops = [node for node in ast.walk(function) if isinstance(node, ast.For | ast.While)]
    if any(call in ast.walk(loop) for loop in loops):
        return False
    return (
        _forwards_arguments(function, call)
        and _returns_result(function, call, KEPT[name])
        and _only_looks(function, layer, skipped=call)
    )


def remembers(method: Any) -> bool:
    """Whether a method can be seen to read an attribute that it also sets, so that its answers may change with time."""
    function = _parsed(method)
    if function is None:
        return False
    attributes = [node for node in ast.walk(function) if isinstance(node, ast.Attribute)]
    read = {ast.unparse(node) for node in attributes if isinstance(node.ctx, ast.Load)}
    return any(ast.unparse(node) in read for node in attributes if isinstance(node.ctx, ast.Store))


def _parsed(method: Any) -> ast.FunctionDef | None:
    try:
        source = inspect.getsource(method.__code__)  # for a decorated method, that is the decorator's code
        block = ast.parse("if True:\n" + textwrap.indent(source, " ")).body[0]
    except (AttributeError, OSError, SyntaxError):
        return None
    match block:
        case ast.If(body=[ast.FunctionDef(args=ast.arguments(args=[ast.arg("self"), *_])) as function]):
            return function
    return None


def _is_call_below(call: ast.Call, layer: Any, name: str) -> bool:
    """Whether this is ``self.env.step(...)``, ``super().step(...)`` or ``Parent.step(self, ...)``."""
    match call.func:
        case ast.Attribute(ast.Call(ast.Name("super")), attr):
            return attr == name
        case ast.Attribute(owner, attr) if attr == name:
            path = _path(owner)
            parents = [parent.__name__ for parent in type(layer).__mro__]
            return path == ["self", "env"] or (path[0] != "self" and path[-1] in parents)
    return False


def _forwards_arguments(function: ast.FunctionDef, call: ast.Call) -> bool:
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    passed = {_bare(node, "int") for node in arguments} - {"None"}
    defaults = {ast.unparse(node) for node in [*function.args.defaults, *function.args.kw_defaults] if node}
    is_changed = any(_changes(function)[name] for name in passed - {"self"})
    return passed <= parameters and defaults <= {"None", "{}"} and not is_changed


def _returns_result(function: ast.FunctionDef, call: ast.Call, kept: int) -> bool:
    """Whether each ``return`` gives the call's result: directly, or through names that are assigned only that."""
    changes = _changes(function)
    forms: list[ast.expr] = [call]

    def is_result(node: ast.expr | None) -> bool:
        return node is not None and any(_leading(node, kept) == _leading(form, kept) for form in forms)

    for node in ast.walk(function):
        if isinstance(node, ast.Assign) and is_result(node.value):
            forms += [target for target in node.targets if all(changes[name] == 1 for name in _leading(target, kept))]
    returned = [node.value for node in ast.walk(function) if isinstance(node, ast.Return)]
    return bool(returned) and all(map(is_result, returned))


def _leading(node: ast.expr, kept: int) -> list[str]:
    """Return the parts of a result that matter, as text."""
    parts = node.elts[:kept] if isinstance(node, ast.Tuple) else [node]
    return [_bare(part, cast) for part, cast in zip(parts, ("int", "float", "bool"), strict=False)]


def _bare(node: ast.expr, cast: str) -> str:
    """Return an expression as text, without a star, or a cast to the type that it has anyway."""
    match node:
        case ast.Starred(value):
            return ast.unparse(value)
        case ast.Call(ast.Name(function), [value]) if function == cast:
            return ast.unparse(value)
    return ast.unparse(node)


def _changes(function: ast.FunctionDef) -> Counter[str]:
    """Count, for each local name, the places that assign it or may change it in place."""
    changes: Counter[str] = Counter()
    for node in ast.walk(function):
        match node:
            case ast.Name(name, ast.Store()) | ast.Subscript(ast.Name(name), _, ast.Store()):
                changes[name] += 1
            case ast.Attribute(ast.Name(name), attr) if attr not in READING:
                changes[name] += 1
    return changes


def _only_looks(node: ast.AST, layer: Any, skipped: ast.AST | None = None, callers: tuple[str, ...] = ()) -> bool:
    """Whether code leaves the environment as it is. It may keep records of its own, and read numbers."""
    path = _path(node)
    if node is skipped:
        return True
    if path[0] != "self":
        reaches_in = path[0] == "super" or "unwrapped" in path
        return not reaches_in and all(
            _only_looks(child, layer, skipped, callers) for child in ast.iter_child_nodes(node)
        )
    *owners, value = _values(layer, path[1:])
    base = layer.unwrapped
    if hasattr(value, "unwrapped"):  # an environment, handed on or given a new name
        return False
    if any(each is getattr(base, table) for each in (*owners, value) for table in TABLES):
        return False
    attr = path[-1]
    is_inside = any(hasattr(owner, "unwrapped") for owner in owners[1:])
    if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
        is_property = isinstance(getattr(type(owners[-1]), attr, None), property)
        return not (is_inside or is_property or attr in PLUMBING or (layer is base and attr in DYNAMICS))
    if attr in LOOKING:
        return True
    if is_inside:
        return value is None or np.isscalar(value)
    if inspect.ismethod(value) and hasattr(value.__self__, "unwrapped"):
        helper = _parsed(value) if value.__self__ is layer and attr not in (*PLUMBING, *callers) else None
        return helper is not None and _only_looks(helper, layer, callers=(*callers, attr))
    return True


def _path(node: ast.AST) -> list[str]:
    """Return ``a.b.c`` as its names. Anything but a name is ``"?"``."""
    if isinstance(node, ast.Attribute):
        return [*_path(node.value), node.attr]
    return [node.id if isinstance(node, ast.Name) else "?"]


def _values(layer: Any, attributes: list[str]) -> list[Any]:
    """Return the objects along a path from ``self``, with None for any that is not there yet."""
    values = [layer]
    for attribute in attributes:
        values.append(getattr(values[-1], attribute, None))
    return values
