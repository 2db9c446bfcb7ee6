"""Long work: show its progress, and let Ctrl-C stop it. Python sees that signal only between calls of compiled code."""

import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from threading import Thread
from time import perf_counter
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

WORK_AT_ONCE = 2**25  # operations, which take a fraction of a second
SMALL = 2**18  # numbers in a matrix on which any call ends soon
PATIENCE = 5  # seconds
Result = TypeVar("Result")


def progress_bar(total: int, unit: str, show: bool | None, done: int = 0) -> AbstractContextManager[Any]:
    """Return a progress bar. If ``show`` is None it appears only in a terminal."""
    if show is False:  # `make test-gpu` runs without tqdm
        return nullcontext(SimpleNamespace(update=lambda steps=1: None))
    from tqdm import tqdm

    return tqdm(total=total, initial=done, unit=unit, disable=None if show is None else not show)


def with_progress(items: Iterator[Result], total: int, unit: str, show: bool) -> Generator[Result, None, None]:
    """Yield some items. If they take over ``PATIENCE`` seconds, show a progress bar for the rest."""
    start = perf_counter()
    done = 0
    for item in items:
        yield item
        done += 1
        if perf_counter() - start > PATIENCE:
            break
    with progress_bar(total, unit, show and done < total, done) as bar:
        for item in items:
            bar.update()
            yield item


def slices(total: int, cost: int) -> Iterator[slice]:
    """Cut ``total`` items, of ``cost`` operations each, into slices that each take a moment."""
    length = 2 ** (WORK_AT_ONCE // cost).bit_length()  # a power of two, so that matrix products round as if uncut
    for start in range(0, total, length):
        yield slice(start, min(start + length, total))


def interruptibly(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call a function of large arrays on another thread, while this one waits for it or for Ctrl-C.

    After Ctrl-C, that thread finishes its call unheeded. Work on CUDA stays on this thread, which holds the context
    and the stream.
    """
    is_small = all(math.prod(getattr(argument, "shape", ())) < SMALL for argument in arguments)
    if is_small or any(getattr(argument, "is_cuda", False) for argument in arguments):
        return function(*arguments, **options)
    outcome: Future[Result] = Future()
    threads = torch.get_num_threads()

    def call() -> None:
        torch.set_num_threads(threads)
        try:
            outcome.set_result(function(*arguments, **options))
        except Exception as error:
            outcome.set_exception(error)

    Thread(target=call, daemon=True).start()
    while not outcome.done():
        wait([outcome], timeout=0.2)  # on Windows, a wait with no limit is deaf too
    return outcome.result()
