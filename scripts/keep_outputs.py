"""A pytest plugin that keeps the outputs of each chapter that passes under nbval, for the build of the pages."""

from collections.abc import Generator
from pathlib import Path

import pytest
from filelock import FileLock
from jupyter_cache import get_cache
from jupyter_cache.base import CacheBundleIn
from nbval.plugin import IPyNbCell

CACHE = Path(__file__).parents[1] / "_build" / ".jupyter_cache"
PASSED = pytest.StashKey[int]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    yield  # this raises if the cell fails
    if not isinstance(item, IPyNbCell):
        return
    chapter = item.parent
    item.cell.outputs = item.test_outputs
    item.cell.execution_count = chapter.stash[PASSED] = chapter.stash.get(PASSED, 0) + 1
    if chapter.stash[PASSED] == sum(cell.cell_type == "code" for cell in chapter.nb.cells):
        CACHE.mkdir(parents=True, exist_ok=True)
        with FileLock(CACHE / "lock"):
            bundle = CacheBundleIn(chapter.nb, str(chapter.path))
            get_cache(CACHE).cache_notebook_bundle(bundle, check_validity=False, overwrite=True)
