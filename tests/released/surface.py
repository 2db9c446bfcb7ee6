"""Print the names on the API page, with their arguments, for the ``rlbias_core`` that Python finds.

``names.txt`` is this script's output for the release, less what ``CHANGELOG.md`` says is gone, and less the arguments
of result classes, which only the package makes.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "book" / "api.md"


def parameters(function):
    """Return a callable's parameters as text: ``name``, or ``*name`` if keyword-only, and then any ``=default``."""
    marks = {"KEYWORD_ONLY": "*", "VAR_POSITIONAL": "...", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "") + each.name + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def documented(module):
    """Yield the functions and classes that Sphinx shows for a module."""
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    for name in sorted(getattr(module, "__all__", own)):
        value = getattr(module, name)
        if name[0] != "_" and (inspect.isfunction(value) or inspect.isclass(value)):
            yield name, value


def members(cls):
    """Return the names of a class's public fields, properties and methods."""
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    ours = [name for base in cls.__mro__ if base.__module__.startswith("rlbias_core") for name in vars(base)]
    return sorted({name for name in fields + ours if name[0] != "_"})


def surface():
    """Map each ``module:name`` to its parameters, and each class's ``module:name.`` to its attributes."""
    result = {}
    for module in re.findall(r"automodule:: (\S+)", PAGE.read_text(encoding="utf-8")):
        for name, value in documented(importlib.import_module(module)):
            path = f"{module}:{name}"
            if inspect.isfunction(value) or not issubclass(value, Exception):
                result[path] = parameters(value)
            if inspect.isclass(value):
                methods = [each for each in members(value) if callable(getattr(value, each, None))]
                result[f"{path}."] = [each for each in members(value) if each not in methods]
                result |= {f"{path}.{each}": parameters(getattr(value, each)) for each in methods}
    return result


if __name__ == "__main__":
    for path, listed in surface().items():
        print(f"{path}({'; '.join(listed)})")
