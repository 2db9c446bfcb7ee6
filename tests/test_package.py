"""Rules for the whole package: what crosses a border, and what a public name must say about itself."""

import doctest
import importlib
import inspect
import pkgutil
import runpy
import subprocess
import sys
from functools import reduce
from pathlib import Path

import pytest

import rlbias_core

MODULES = [importlib.import_module(each.name) for each in pkgutil.walk_packages(rlbias_core.__path__, "rlbias_core.")]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [("diagnose", ("problems", "experiments", "views")), ("value", ("diagnose", "_drawing", "policy", "landscape"))],
)
def test_an_import_loads_nothing_from_a_later_ring(module, unwanted):
    code = f"import sys, rlbias_core.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert f"rlbias_core.{module}" in loaded and not {f"rlbias_core.{each}" for each in unwanted} & set(loaded)


def test_the_reports_import_no_slow_library_before_they_need_it():
    code = "import sys, rlbias_core.diagnose; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert not {"numba", "matplotlib", "gymnasium", "scipy.linalg", "scipy.special", "scipy.sparse"} & set(loaded)


def test_every_public_argument_is_described():
    surface = runpy.run_path(str(Path(__file__).parent / "released" / "surface.py"))["surface"]()
    callables = {path: listed for path, listed in surface.items() if not path.endswith(".")}
    missing = []
    for path, listed in callables.items():
        module, _, name = path.partition(":")
        text = inspect.getdoc(reduce(getattr, name.split("."), importlib.import_module(module))) or ""
        arguments = [each.partition("=")[0].lstrip("*.") for each in listed]
        missing += [f"{path}({each})" for each in arguments if each not in ("self", "_") and f"  {each}: " not in text]
    assert callables and not missing


@pytest.mark.parametrize(
    "module",
    [each for each in MODULES if ">>> " in Path(each.__file__).read_text(encoding="utf-8")],
    ids=lambda module: module.__name__,
)
def test_the_examples_in_docstrings_hold(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
