"""The same elimination, compiled for a CPU. It takes one box at a time, depth first, so small boxes stay in the cache.

A front has a row for each of its cells, and a column for each exit, each clock and then each cell. Its separator is
removed a *panel* of cells at a time, from the end, and the cells are then recovered in reverse.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import pairwise
from threading import Event, Lock
from typing import Any, NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rlbias_core._checks import Array
from rlbias_core._compiled import compiled
from rlbias_core._waiting import interruptibly
from rlbias_core.landscape import _wide as wide
from rlbias_core.landscape._diagonals import Plan, dissect, neighbours
from rlbias_core.landscape._wide import add_product, allocating, inverse, kernel, plus, tidy, times
from rlbias_core.landscape.dissection import Plane
from rlbias_core.landscape.elimination import DIRECTIONS

PANEL = 32
AT_ONCE = 2**12  # boxes in one call of compiled code
BLAS_SETTING = Lock()  # two callers who limited its threads at once could leave them limited
Index = np.uint64  # unsigned, which spares a test at each use


class Chain(NamedTuple):
    """One chain, as ``Chains`` describes it, in floats or wide numbers.

    ``kept`` takes the products by which the cells are recovered. Each box's share begins at its entry of ``shares``.
    """

    rates: Array
    exits: int
    kept: Array
    shares: Array
    zero: float | complex
    one: float | complex


def log_solutions(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool) -> Array:
    """Do as ``chains.log_solutions``, with wide numbers in the place of logarithms, on as many threads as torch has."""
    plan = dissect(plane)
    threads = torch.get_num_threads() if len(plan.boxes) > AT_ONCE else 1
    from_log, to_log = (wide.from_log, wide.to_log) if in_logarithms else (np.exp, np.log)
    zero, one = (wide.ZERO, wide.ONE) if in_logarithms else (0.0, 1.0)
    extra = log_rates.shape[1] - DIRECTIONS
    sizes = (plan.boxes["size"] - plan.boxes["ring"]) * (plan.boxes["size"] + extra)
    kept = np.empty(sizes.sum(), type(zero))  # NumPy asks for huge pages, which numba would not
    values = np.empty((len(log_rates), max(extra, 1), len(plan.cells)), kept.dtype)
    shares = sizes.cumsum() - sizes
    ends = np.linspace(0, len(plan.boxes), threads + 1).astype(int)  # of the boxes that each thread recovers
    room = ((plan.boxes["bottom"] + plan.boxes["size"]).max(), values.shape[1])  # on its stack
    stopped = Event()

    def solve(rates: Array, result: Array) -> None:
        chain = Chain(rates, exits, kept, shares, zero, one)
        _share_out(plan, chain, stopped, threads, 0)
        if not stopped.is_set():
            _each(lambda span: _recover(plan, chain, result, np.empty(room, type(one)), *span), pairwise(ends), threads)

    with np.errstate(all="ignore"), ExitStack() as stack:
        stack.callback(stopped.set)  # after Ctrl-C, this ends the other threads
        if threads > 1:
            stack.enter_context(BLAS_SETTING)
            stack.enter_context(threadpool_limits(1, "blas"))
        for logs, result in zip(log_rates, values, strict=True):
            interruptibly(solve, from_log(logs), result)
        return to_log(values)


def _each(work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> list[Any]:
    with ThreadPoolExecutor(threads) as pool:
        return list((pool.map if threads > 1 else map)(work, items))


def _share_out(plan: Plan, chain: Chain, stopped: Event, threads: int, root: int) -> Array | None:
    """Eliminate a box and all that it contains, each half on half of the threads. Return its front."""
    if stopped.is_set():
        return None
    end = plan.boxes["end"][root]
    if end - root <= AT_ONCE:
        return _eliminate_all(plan, chain, root)
    children = [child for child in (plan.boxes["end"][root + 1], root + 1) if child < end]
    fronts = _each(partial(_share_out, plan, chain, stopped, math.ceil(threads / len(children))), children, threads)
    if stopped.is_set():
        return None
    size = plan.boxes["size"][root]
    front = np.full((size, len(chain.rates) - DIRECTIONS + size), chain.zero)
    for child, remaining in zip(children, fronts, strict=True):
        _add_child(front, plan, child, remaining)
    _eliminate(front, plan, chain, root, np.empty((PANEL, PANEL + 1), front.dtype))
    return front


@allocating
def _eliminate_all(plan: Plan, chain: Chain, root: int) -> Array:
    """Do the same on one thread."""
    waiting = [(root, chain.rates) for _ in range(0)]  # empty, with the type of (a box, its front)
    table = np.empty((PANEL, PANEL + 1), chain.rates.dtype)
    for index in range(plan.boxes[root].end - 1, root - 1, -1):
        size = plan.boxes[index].size
        front = np.full((size, len(chain.rates) - DIRECTIONS + size), chain.zero)
        while waiting and plan.boxes[waiting[-1][0]].parent == index:
            child, remaining = waiting.pop()
            _add_child(front, plan, child, remaining)
        _eliminate(front, plan, chain, index, table)
        waiting.append((index, front))
    return front


@kernel
def _add_child(front: Array, plan: Plan, index: int, child: Array) -> None:
    """Add the rates that remain on a child's ring, in the top left corner of its front."""
    box = plan.boxes[index]
    places = plan.in_parent[box.first_place : box.first_place + box.ring]
    extra = Index(front.shape[1] - len(front))
    for i in range(len(places)):
        row = Index(places[i])
        for j in range(extra):
            front[row, j] = plus(front[row, j], child[i, j])
        for j in range(Index(len(places))):
            column = extra + Index(places[j])
            front[row, column] = plus(front[row, column], child[i, extra + j])


@kernel
def _eliminate(front: Array, plan: Plan, chain: Chain, index: int, table: Array) -> None:
    """Add the grid's own rates out of a box's separator, and into it from the ring. Then remove the separator."""
    box = plan.boxes[index]
    rates = chain.rates
    extra = len(rates) - DIRECTIONS
    for here in range(box.ring, box.size):
        entry = box.first_cell + here - box.ring
        cell = plan.cells[entry]
        for j in range(extra):
            front[here, j] = plus(front[here, j], rates[DIRECTIONS + j, cell])
        for direction, other in enumerate(neighbours(cell, plan.shape)):
            there = plan.links[entry, direction]
            if there >= 0:
                front[here, extra + there] = plus(front[here, extra + there], rates[direction, cell])
            if 0 <= there < box.ring:
                front[there, extra + here] = plus(front[there, extra + here], rates[direction ^ 1, other])

    remaining = _remaining(plan, chain, index)
    for panel in range((box.size - remaining - 1) // PANEL, -1, -1):
        start = remaining + panel * PANEL
        end = min(start + PANEL, box.size)
        _sojourn(front[start:end], extra, start, chain, table)
        sojourn = table[: end - start, : end - start]
        entering = front[:start, extra + start : extra + end]
        leaving = front[start:end, : extra + start]
        product = _product(plan, chain, index, start, end)
        product.fill(chain.zero)
        if chain.exits:
            add_product(product, sojourn, leaving)
            add_product(front[:start, : extra + start], entering, product)
        else:
            add_product(product, entering, sojourn)
            add_product(front[:start, : extra + start], product, leaving)


@kernel
def _remaining(plan: Plan, chain: Chain, index: int) -> int:
    """Return how many of a front's cells stay. With no exits one stays at the end, to fix the scale of the density."""
    return plan.boxes[index].ring if index or chain.exits else 1


@compiled(inline="always")
def _product(plan: Plan, chain: Chain, index: int, start: int, end: int) -> Array:
    """Return where a panel's product is kept: G W_SR if the chain has exits, and otherwise W_RS G."""
    box = plan.boxes[index]
    extra = len(chain.rates) - DIRECTIONS
    first = chain.shares[index] + (start - box.ring) * (extra + box.size)
    height, width = (end - start, extra + start) if chain.exits else (start, end - start)
    return chain.kept[first : first + height * width].reshape(height, width)


@compiled(error_model="numpy", _nrt=False, fastmath={"contract", "reassoc"})  # its sums may take any order
def _sojourn(rows: Array, extra: int, start: int, chain: Chain, table: Array) -> None:
    """Write a panel's G into the table, from its rows of the front, by Gauss–Jordan elimination of [W | outflow]."""
    size = Index(len(rows))
    width = size + Index(1)
    for i in range(size):
        outflow = chain.zero
        for j in range(Index(chain.exits)):
            outflow = plus(outflow, rows[i, j])
        for j in range(Index(extra), Index(extra + start)):
            outflow = plus(outflow, rows[i, j])
        for j in range(size):
            table[i, j] = rows[i, Index(extra + start) + j]
        table[i, size] = outflow
    for k in range(size):
        outflow = chain.zero
        for j in range(k + Index(1), width):
            outflow = plus(outflow, table[k, j])
        visit = inverse(outflow)
        table[k, k] = chain.one
        for j in range(width):
            table[k, j] = tidy(times(table[k, j], visit))
        for i in range(size):
            factor = tidy(table[i, k])
            if i != k and factor.real != 0:
                table[i, k] = chain.zero
                for j in range(width):
                    table[i, j] = plus(table[i, j], times(factor, table[k, j]))


@kernel
def _recover(plan: Plan, chain: Chain, values: Array, stack: Array, first: int, last: int) -> None:
    """Fill in the density (1, N), or the probabilities and times (E, N), in a range of boxes and those around them."""
    extra = len(chain.rates) - DIRECTIONS
    for index, box in enumerate(plan.boxes[:last]):
        if box.end <= first:
            continue
        known = stack[box.bottom : box.bottom + box.size]
        known.fill(chain.zero)
        for i in range(box.ring):
            for e in range(len(values)):
                known[i, e] = stack[plan.boxes[box.parent].bottom + plan.in_parent[box.first_place + i], e]
        if not index and not chain.exits:
            known[0, 0] = chain.one
        for start in range(_remaining(plan, chain, index), box.size, PANEL):
            end = min(start + PANEL, box.size)
            product = _product(plan, chain, index, start, end)
            if chain.exits:
                for k, e in np.ndindex(end - start, extra):
                    known[start + k, e] = product[k, e]
                add_product(known[start:end], product[:, extra:], known[:start])
            else:
                _add_inflows(known[start:end].reshape(-1), known.reshape(-1), product)
        for i in range(box.ring, box.size):
            for e in range(len(values)):
                values[e, plan.cells[box.first_cell + i - box.ring]] = known[i, e]


@kernel
def _add_inflows(panel: Array, density: Array, product: Array) -> None:
    """Multiply a vector by a matrix, for which BLAS and its rescaling are slow."""
    for j in range(len(product)):
        source = density[j]
        for k in range(len(panel)):
            panel[k] = plus(panel[k], times(source, product[j, k]))
    for k in range(len(panel)):
        panel[k] = tidy(panel[k])
