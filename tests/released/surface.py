"""Print the public surface of the ``rlbias_core`` that Python finds, one name a line.

``names.txt`` is this script's output for the released commit, 742a186.
"""

import ast
import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import rlbias_core

WHOLLY_PUBLIC = ("rlbias_core.problems.", "rlbias_core.views.")  # public even without an __all__


def defined_names(module):
    """Return the names that a module defines itself, rather than imports."""
    names = []
    for node in ast.parse(Path(module.__file__).read_text(encoding="utf-8")).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            stored = [part for part in ast.walk(node) if isinstance(getattr(part, "ctx", None), ast.Store)]
            names += [part.id for part in stored if isinstance(part, ast.Name) and part.id in vars(module)]
    return [name for name in names if not name.startswith("_")]


def parameters(function):
    """Return a callable's parameters as text: ``name``, or ``*name`` if keyword-only, and then any ``=default``."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "") + each.name + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def members(cls):
    """Return a class's public methods, properties and fields."""
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    ours = [base for base in cls.__mro__ if base.__module__.startswith("rlbias_core")]
    return sorted({name for name in [*fields, *(name for base in ours for name in vars(base))] if name[0] != "_"})


def is_ours(value):
    callable_kind = inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)
    return callable_kind and value.__module__.startswith("rlbias_core") and not _is_exception(value)


def _is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


def entries(path, value):
    yield path, parameters(value) if is_ours(value) else None
    if inspect.isclass(value) and is_ours(value):
        for name in members(value):
            yield from entries(f"{path}.{name}", getattr(value, name, None))


def surface():
    """Map each public name, as ``module:name``, to its parameters, or to None if it is not ours to call."""
    result = {}
    for info in pkgutil.walk_packages(rlbias_core.__path__, "rlbias_core."):
        module = importlib.import_module(info.name)
        names = set(getattr(module, "__all__", ()))
        if info.name.startswith(WHOLLY_PUBLIC):
            names.update(defined_names(module))
        for name in sorted(names):
            result.update(entries(f"{info.name}:{name}", getattr(module, name)))
    return result


if __name__ == "__main__":
    for path, listed in surface().items():
        print(path if listed is None else f"{path}({'; '.join(listed)})")
