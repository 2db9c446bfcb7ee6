"""Let Ctrl-C stop a long call into compiled linear algebra."""

import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
SMALL = 2**18  # numbers in a matrix on which any call ends soon


def interruptibly(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result:
    """Call a function of large arrays on another thread, since Python sees a signal only between calls.

    After Ctrl-C, that thread finishes its call unheeded.
    """
    if all(math.prod(getattr(argument, "shape", ())) < SMALL for argument in arguments):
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
