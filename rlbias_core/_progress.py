"""Progress bars."""

from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

__all__ = ["progress_bar"]


def progress_bar(total: int, unit: str, show: bool | None, done: int = 0) -> AbstractContextManager[Any]:
    """Return a progress bar. If ``show`` is None it appears only in a terminal."""
    if show is False:  # `make test-gpu` runs without tqdm
        return nullcontext(SimpleNamespace(update=lambda steps=1: None))
    from tqdm import tqdm

    return tqdm(total=total, initial=done, unit=unit, disable=None if show is None else not show)
