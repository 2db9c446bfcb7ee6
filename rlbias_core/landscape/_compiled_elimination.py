"""The same elimination, compiled for a CPU. It takes one box at a time, depth first, so small boxes stay in the cache.

**Numbers** are floats, or *wide* numbers, which cannot underflow. A wide number is m · 2ᵉ, held as the complex number
m + e·i. It does a logarithm's job, but a sum of two needs no ``exp`` or ``log``. Unless it is zero, m is at least 1.
Sums let m grow, and ``tidy`` brings it back under 2, as a factor needs.

**The order** is nested dissection along the grid's diagonals. A jump changes u = x + y and v = x − y by one, so a line
of constant u or v is a separator. Around a given area, such lines have 1/√2 of the cells of straight ones, and
elimination takes about a third of the arithmetic. The boxes then differ in shape, which rules out a batch.

**A box's front** is its ring and then its separator. Its rates have a row for each cell, and a column for each exit,
each clock and then each cell. ``place[cell]`` is a cell's row in the front at hand, or else ABSENT or GONE. The
separator is eliminated from its last cell to its first, and the cells are then recovered in reverse.
"""

import math

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core._compiled import by_type, compiled
from rlbias_core._waiting import interruptibly
from rlbias_core.landscape.dissection import Plane, neighbours_in
from rlbias_core.landscape.elimination import DIRECTIONS

Number = float | complex
ZERO = complex(0, -1e300)  # its exponent is below any other, and finite, so that it can be subtracted
ONE = complex(1, 0)
BIAS = 1023  # a float64 stores its exponent plus this,
FRACTION_BITS = 52  # above so many bits of m

kernel = compiled(error_model="numpy", nogil=True)
SMALL = 2000  # multiplications, below which a call of BLAS costs more than it saves
STRIP = 64  # rows of a product that are made at once, to stay in the cache
ALIKE = 450.0  # wide rows share a scale while their entries are within this power of two of each other
LEAF_WIDTH = 6
ABSENT = -1
GONE = -2  # eliminated, or beyond a wall
PANEL = 16  # cells that are removed before the rest of their separator is brought up to date


def wide_from_log(logs: Array) -> Array:
    """Return the wide numbers that have these logarithms."""
    fractions, exponents = np.modf(logs / math.log(2))
    wide = np.empty(logs.shape, complex)
    wide.real = np.exp2(fractions + 1)
    wide.imag = exponents - 1
    wide[np.isneginf(logs)] = ZERO
    return wide


def log_of_wide(wide: Array) -> Array:
    """Return the logarithms of wide numbers."""
    return np.log(wide.real) + wide.imag * math.log(2)


@kernel
def power_of_two(exponent: float) -> float:
    """Return 2 to a whole power under 1024, or 0 if that underflows, by writing the float's bits."""
    in_last_bits = max(exponent, -BIAS) + (2.0**FRACTION_BITS + BIAS)
    return np.int64(np.float64(in_last_bits).view(np.int64) << FRACTION_BITS).view(np.float64)


def _wide_plus(a: complex, b: complex) -> complex:
    exponent = max(a.imag, b.imag)
    return complex(a.real * power_of_two(a.imag - exponent) + b.real * power_of_two(b.imag - exponent), exponent)


def _wide_times(a: complex, b: complex) -> complex:
    return complex(a.real * b.real, a.imag + b.imag)


def _wide_tidy(a: complex) -> complex:
    excess = float((np.float64(a.real).view(np.int64) >> FRACTION_BITS) - BIAS)
    return complex(a.real * power_of_two(-excess), max(a.imag + excess, ZERO.imag))


def _wide_inverse(a: complex) -> complex:
    return tidy(complex(1 / a.real, -a.imag))


plus = by_type(lambda a, b: a + b, _wide_plus)
times = by_type(lambda a, b: a * b, _wide_times)
tidy = by_type(lambda a: a, _wide_tidy)
inverse = by_type(lambda a: 1 / a, _wide_inverse)


@kernel
def add_row(total: Array, i: int, factor: Number, rows: Array, k: int, width: int) -> None:
    """Add a multiple of ``rows[k]`` to ``total[i]``, in the first ``width`` columns."""
    if factor.real != 0:
        for j in range(width):
            total[i, j] = plus(total[i, j], times(factor, rows[k, j]))


@kernel
def add_product(total: Array, columns: Array, first: int, rows: Array, width: int) -> None:
    """Add ``columns[:, first:].T @ rows`` to as many rows as the total has, in the first ``width`` columns."""
    height = len(total)
    if height * width * len(rows) < SMALL:
        for i in range(height):
            for k in range(len(rows)):
                add_row(total, i, columns[k, first + i], rows, k, width)
        return
    left = np.empty((height, len(rows)), total.dtype)
    for i in range(height):
        for k in range(len(rows)):
            left[i, k] = columns[k, first + i]
    _add_by_blas(total, left, rows, width)


def _add_floats(total: Array, left: Array, right: Array, width: int) -> None:
    narrow = right[:, :width].copy()
    for start in range(0, len(left), STRIP):
        product = np.dot(left[start : start + STRIP], narrow)
        for i in range(len(product)):
            for j in range(width):
                total[start + i, j] += product[i, j]


def _add_wide(total: Array, left: Array, right: Array, width: int) -> None:
    """Rescale each strip of rows, and the right factor with it, so that floats can hold them.

    Neighbouring cells have like rates, so strips are tall unless the cells are far too wide. Each sum then has a term
    of at least 1, and what underflows is under 2⁻¹⁰⁰.
    """
    scaled_left = np.empty((STRIP, len(right)))
    scaled_right = np.empty((len(right), width))
    scales = np.empty(width)
    start = 0
    while start < len(left):
        height = _scale_strip(left, start, scaled_left)
        _scale_columns(right, left[start], scaled_right, scales)
        product = np.dot(scaled_left[:height], scaled_right)
        for i in range(height):
            for j in range(width):
                total[start + i, j] = plus(total[start + i, j], complex(product[i, j], scales[j] - ALIKE))
        start += height


_add_by_blas = by_type(_add_floats, _add_wide)


@kernel
def _scale_strip(left: Array, start: int, scaled: Array) -> int:
    """Take the exponents of row ``start`` out of it and of the next rows, while those are alike. Return how many."""
    most = min(len(scaled), len(left) - start)
    for i in range(most):
        for k in range(left.shape[1]):
            difference = left[start + i, k].imag - left[start, k].imag
            if abs(difference) > ALIKE:
                return i
            scaled[i, k] = left[start + i, k].real * power_of_two(difference + ALIKE)
    return most


@kernel
def _scale_columns(right: Array, first_row: Array, scaled: Array, scales: Array) -> None:
    """Put those exponents into the right factor. Then take each column's largest out of it, into ``scales``."""
    for j in range(len(scales)):
        scales[j] = -np.inf
    for k in range(len(right)):
        shift = first_row[k].imag
        for j in range(len(scales)):
            scales[j] = max(scales[j], right[k, j].imag + shift)
    for k in range(len(right)):
        shift = first_row[k].imag
        for j in range(len(scales)):
            scaled[k, j] = right[k, j].real * power_of_two(right[k, j].imag + shift - scales[j])


def dissect(plane: Plane) -> tuple[Array, Array]:
    """Return the cells, one separator after another, and each box's row (start, stop, number of children).

    A box comes just before all that it contains.
    """
    number = np.arange(plane.cells[0] * plane.cells[1]).reshape(plane.cells)
    inner = number[int(plane.periodic[0]) :, int(plane.periodic[1]) :].copy()
    seams = np.setdiff1d(number, inner, assume_unique=True) if any(plane.periodic) else number[0, :0]
    order = np.append(seams, inner)
    boxes = _split(inner, order, len(seams))
    if len(seams):  # cut the loops first, which leaves one piece
        boxes = np.vstack([(0, len(seams), 1), boxes])
    return order, boxes


@kernel
def _split(number: Array, order: Array, start: int) -> Array:
    """Write the cells into ``order``, from ``start`` on, and return the boxes. Ranges here include both ends."""
    last_x = number.shape[0] - 1
    last_y = number.shape[1] - 1
    waiting = [(0, last_x + last_y, -last_y, last_x)]
    boxes = []
    while waiting:
        u0, u1, v0, v1 = waiting.pop()
        # Shrink the box to its part of the grid.
        u0 = max(u0, -v1, v0)
        u1 = min(u1, 2 * last_x - v0, 2 * last_y + v1)
        v0 = max(v0, -u1, u0 - 2 * last_y)
        v1 = min(v1, u1, 2 * last_x - u0)
        # Cut it in two, unless it is small, and keep the separator.
        children = 0 if max(u1 - u0, v1 - v0) < LEAF_WIDTH else 2
        if children and u1 - u0 >= v1 - v0:
            middle = (u0 + u1) // 2
            waiting.append((u0, middle - 1, v0, v1))
            waiting.append((middle + 1, u1, v0, v1))
            u0 = u1 = middle
        elif children:
            middle = (v0 + v1) // 2
            waiting.append((u0, u1, v0, middle - 1))
            waiting.append((u0, u1, middle + 1, v1))
            v0 = v1 = middle
        stop = start
        for u in range(u0, u1 + 1):
            for x in range(max(0, u - last_y, (u + v0 + 1) // 2), min(last_x, u, (u + v1) // 2) + 1):
                order[stop] = number[x, u - x]
                stop += 1
        boxes.append((start, stop, children))
        start = stop
    return np.array(boxes)


@kernel
def front_cells(place: Array, neighbours: Array, separator: Array, children: list[tuple[Array, Array]]) -> Array:
    """Return a front's cells, and record their places. The ring is what the children or the separator touch."""
    most = (1 + DIRECTIONS) * len(separator)
    for ring, _ in children:
        most += len(ring)
    cells = np.empty(most, np.int64)
    size = np.int64(0)
    for cell in separator:
        place[cell] = GONE
    for ring, _ in children:
        for cell in ring:
            size = _enlist(cell, cells, size, place)
    for cell in separator:
        for direction in range(DIRECTIONS):
            size = _enlist(neighbours[direction, cell], cells, size, place)
    for cell in separator:
        place[cell] = ABSENT
        size = _enlist(cell, cells, size, place)
    return cells[:size].copy()


@kernel
def _enlist(cell: int, cells: Array, size: int, place: Array) -> int:
    if place[cell] != ABSENT:
        return size
    place[cell] = size
    cells[size] = cell
    return size + 1


@kernel
def add_child(front: Array, place: Array, ring: Array, child: Array) -> None:
    """Add the rates that remain on a child's ring, in the top left corner of its front."""
    extra = front.shape[1] - len(front)
    columns = np.empty(extra + len(ring), np.uint32)  # unsigned, which spares a test at each use
    for j in range(len(columns)):
        columns[j] = j if j < extra else extra + place[ring[j - extra]]
    for i, cell in enumerate(ring):
        row = place[cell]
        for j in range(len(columns)):
            front[row, columns[j]] = plus(front[row, columns[j]], child[i, j])


@kernel
def add_own(front: Array, place: Array, neighbours: Array, separator: Array, rates: Array) -> None:
    """Add the grid's own rates out of a separator, and into it from the ring."""
    extra = len(rates) - DIRECTIONS
    ring = len(front) - len(separator)
    for cell in separator:
        here = place[cell]
        for j in range(extra):
            front[here, j] = plus(front[here, j], rates[DIRECTIONS + j, cell])
        for direction in range(DIRECTIONS):
            other = neighbours[direction, cell]
            there = place[other]
            if there >= 0:
                front[here, extra + there] = plus(front[here, extra + there], rates[direction, cell])
            if 0 <= there < ring:
                front[there, extra + here] = plus(front[there, extra + here], rates[direction ^ 1, other])


def serves(device: torch.device) -> bool:
    """Whether the compiled code runs on a device."""
    return device.type == "cpu"


def log_solutions(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool) -> Array:
    """Do as ``chains.log_solutions``, with wide numbers in the place of logarithms."""
    neighbours = neighbours_in(plane)
    order, boxes = dissect(plane)
    from_log, to_log = (wide_from_log, log_of_wide) if in_logarithms else (np.exp, np.log)
    zero, one = (ZERO, ONE) if in_logarithms else (0.0, 1.0)
    wanted = np.ones(1, bool)
    solutions = []
    try:
        for logs in log_rates:
            with np.errstate(all="ignore"):
                values = interruptibly(_solve, from_log(logs), exits, neighbours, order, boxes, zero, one, wanted)
                solutions.append(to_log(values))
    finally:
        wanted[0] = False  # after Ctrl-C, this stops the kernel's thread
    return np.stack(solutions)


@kernel
def _solve(
    rates: Array, exits: int, neighbours: Array, order: Array, boxes: Array, zero: Number, one: Number, wanted: Array
) -> Array:
    """Return one chain's density (1, N) or, if it has exits, its probabilities and times (E, N)."""
    extra = len(rates) - DIRECTIONS
    values = np.full((max(extra, 1), len(order)), zero)
    place = np.full(len(order) + 1, ABSENT)
    place[-1] = GONE
    waiting = [(order, rates) for _ in range(0)]  # empty, with the type of (a ring, its front)
    removed = []
    for box in range(len(boxes) - 1, -1, -1):
        if not wanted[0]:
            return values
        separator = order[boxes[box, 0] : boxes[box, 1]]
        children = [waiting.pop() for _ in range(boxes[box, 2])]
        cells = front_cells(place, neighbours, separator, children)
        front = np.full((len(cells), extra + len(cells)), zero)
        for child_ring, child in children:
            add_child(front, place, child_ring, child)
        add_own(front, place, neighbours, separator, rates)
        ring = len(cells) - len(separator)
        for i, cell in enumerate(cells):
            place[cell] = ABSENT if i < ring else GONE
        if box == 0 and not exits:  # one cell remains at the end, to fix the scale of the density
            ring = 1
            values[0, cells[0]] = one
        removed.append((cells, _remove(front, ring, exits, zero)))
        waiting.append((cells[:ring], front))
    while removed:
        cells, kept = removed.pop()
        _recover(values, cells, kept, zero)
    return values


@kernel
def _remove(front: Array, ring: int, exits: int, zero: Number) -> Array:
    """Remove the cells after a front's ring. Return a row for each, to recover it by.

    With exits, that row holds the probability of each step out of the cell, and the time on each clock. Without, it
    holds the rates into the cell and, in the cell's own place, how long a visit lasts.
    """
    size, columns = front.shape
    extra = columns - size
    leaving = front[ring:].copy()
    entering = np.empty((size - ring, size), front.dtype)
    for i in range(size):
        for k in range(size - ring):
            entering[k, i] = front[i, extra + ring + k]

    for end in range(size - ring, 0, -PANEL):
        start = max(end - PANEL, 0)
        for k in range(end - 1, start - 1, -1):
            others = ring + k
            outflow = zero
            for j in range(exits):
                outflow = plus(outflow, leaving[k, j])
            for j in range(others):
                outflow = plus(outflow, leaving[k, extra + j])
            visit = inverse(outflow)
            for j in range(extra + others):
                leaving[k, j] = tidy(times(leaving[k, j], visit))
            for j in range(others):
                entering[k, j] = tidy(entering[k, j])
            entering[k, others] = visit
            for i in range(start, k):
                add_row(leaving, i, entering[k, ring + i], leaving, k, extra + others)
                add_row(entering, i, leaving[k, extra + ring + i], entering, k, others)
        if start:
            add_product(leaving[:start], entering[start:end], ring, leaving[start:end], extra + ring + start)
            add_product(entering[:start], leaving[start:end], extra + ring, entering[start:end], ring + start)
    add_product(front[:ring], entering, np.int64(0), leaving, extra + ring)
    return leaving if exits else entering


@kernel
def _recover(values: Array, cells: Array, kept: Array, zero: Number) -> None:
    """Fill in the values of a separator, each from those of the cells before it in the front."""
    extra = kept.shape[1] - len(cells)
    for e in range(len(values)):
        for k in range(len(kept)):
            others = len(cells) - len(kept) + k
            total = kept[k, e] if extra else zero
            for j in range(others):
                total = plus(total, times(kept[k, extra + j], values[e, cells[j]]))
            values[e, cells[others]] = tidy(total if extra else times(total, kept[k, others]))
