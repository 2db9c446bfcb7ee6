"""Rules for the whole package: what crosses a border, and what a public name must say about itself."""

import doctest
import importlib
import inspect
import pkgutil
import runpy
import subprocess
import sys
import tomllib
from functools import reduce
from pathlib import Path

import pytest
from packaging.requirements import Requirement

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


def test_installing_on_colab_upgrades_nothing():
    colab = {  # from the list of its GPU image, in the repository googlecolab/backend-info
        "filelock": "4.2.4",
        "gymnasium": "1.4.0",
        "ipython": "7.34.0",
        "ipywidgets": "7.7.1",
        "joblib": "1.6.0",
        "matplotlib": "3.10.0",
        "numba": "0.61.2",
        "numpy": "2.1.3",
        "pillow": "11.3.0",
        "scipy": "1.16.3",
        "threadpoolctl": "3.7.0",
        "torch": "2.11.0",
        "tqdm": "4.67.3",
    }
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    needs = map(Requirement, project["dependencies"])
    assert not [str(each) for each in needs if colab[each.name] not in each.specifier]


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
