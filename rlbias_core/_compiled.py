"""How we use numba: imported only when needed, with a cache that is safe to keep, and calls that Ctrl-C can stop.

Python sees Ctrl-C only between calls of a kernel, so long work goes in ``slices``. A kernel that Python calls returns
one array at most: if Ctrl-C comes while numba hands over a tuple of them, it turns into a SystemError.
"""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return the decorator ``njit(**options)``, with a cache on disk that lasts until the package's source changes."""
    return partial(Kernel, options=options)


class Kernel:
    """Stands for numba's dispatcher of a function, which it makes at the first use."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.__wrapped__ = function
        self._options = options

    @cached_property
    def _dispatcher(self) -> Any:
        from numba import njit
        from numba.core.caching import IndexDataCacheFile

        kernel: Any = njit(**self._options)(self.__wrapped__)
        if kernel is self.__wrapped__:  # NUMBA_DISABLE_JIT is set
            return kernel
        kernel._compile_for_args = partial(_off_the_main_thread, kernel._compile_for_args)
        with suppress(RuntimeError):  # numba found no folder to write in, so each process compiles for itself
            kernel.enable_caching()
            # Numba's own cache watches one file, but a kernel also freezes the constants and functions that it imports.
            saved = kernel._cache
            saved._cache_file = IndexDataCacheFile(saved.cache_path, saved._impl.filename_base, _source_hash())
        return kernel

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dispatcher, name)


def by_type(if_real: Callable[..., Any], if_complex: Callable[..., Any]) -> Callable[..., Any]:
    """Join two functions into one for kernels to call. Its first argument, a number or an array, chooses which runs."""
    from numba import extending, types

    options: Any = {"error_model": "numpy", "_nrt": False}

    def joined(first: Any, *others: Any) -> Any:
        return (if_complex if np.iscomplexobj(first) else if_real)(first, *others)

    @extending.overload(joined, strict=False, jit_options=options)
    def choose(first: Any, *_: Any) -> Callable[..., Any]:
        return if_complex if isinstance(getattr(first, "dtype", first), types.Complex) else if_real

    return joined


def blas(name: str) -> Any:
    """Return a routine of SciPy's BLAS, for kernels to call with numbers and arrays. It works on views, in place."""
    from llvmlite import binding, ir
    from numba import extending, types
    from numba.core import cgutils

    symbol = f"rlbias_{name}"
    binding.add_symbol(symbol, extending.get_cython_function_address("scipy.linalg.cython_blas", name))

    def by_address(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else cgutils.alloca_once_value(builder, value)
            for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, values[0]), strict=True)
        ]
        routine = ir.FunctionType(ir.VoidType(), [address.type for address in addresses])
        builder.call(cgutils.get_or_insert_function(builder.module, routine, symbol), addresses)

    @extending.intrinsic
    def call(_: Any, *arguments: Any) -> Any:
        return types.void(types.StarArgTuple.from_types(arguments)), by_address

    return call


def _off_the_main_thread(compile_for: Callable[..., Any], *arguments: Any) -> Any:
    """Compile in another thread, while the main one waits for it or for Ctrl-C, which LLVM would swallow."""
    if threading.current_thread() is not threading.main_thread():
        return compile_for(*arguments)
    return ThreadPoolExecutor(1).submit(compile_for, *arguments).result()


@cache
def _source_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("[!.]*.py")):  # a name with a dot first is an editor's own file
        digest.update(path.read_bytes())
    return digest.hexdigest()
