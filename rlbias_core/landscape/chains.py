"""The two questions that we put to a jump process: where it spends its time, and how and when it ends."""

import os
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core._torch.devices import CUDA_FROM, Device, pick_device
from rlbias_core.landscape.dissection import Level, Plane, dissect
from rlbias_core.landscape.elimination import DIRECTIONS, Chains, Logarithmic, Plain, eliminate
from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.process import JumpProcess

# Underflow changes a rate by at most 1e-308 of the largest. That changes a result, relatively, by no more than
# this times a hitting time, over the least probability. In a stationary state, hitting times are below
# N / (least rate × least mass). So plain arithmetic is safe while the logarithms of rates and results span less than:
SAFE_SPAN = 600.0
# Compiled code takes half a second to load, and seconds to compile after an installation. So a process does without
# it until it has solved this many cells on the CPU. A cell in logarithms counts as 16.
COMPILE_AFTER: float = 2**18
_cells_solved = 0


def log_stationary(processes: Sequence[JumpProcess], device: Device) -> Array:
    """Return ln ρ up to a constant, shape (P, *cells), for P processes on grids of one shape."""
    grid = processes[0].grid
    log_rates = np.stack([_log_jumps(process.log_rates())[0] for process in processes])
    hopeless = np.array([process.relief > 2 * SAFE_SPAN for process in processes])
    return _solve_safely(log_rates, 0, grid, device, hopeless).reshape(-1, *grid.cells)


def log_passage(grid: Grid, log_jumps: Array, targets: Array, log_clocks: Array, device: Device) -> tuple[Array, Array]:
    """Return the logarithms of each target's probability (T, *cells), and of each clock's mean time (C, *cells).

    Args:
        grid: The cells.
        log_jumps: The walk, as ``JumpProcess.log_rates`` gives it.
        targets: Masks that do not overlap, shape ``(T, *cells)``.
        log_clocks: The logarithm of how fast each clock runs in each cell, shape ``(C, *cells)``.
        device: Where to solve.
    """
    jumps, log_unit = _log_jumps(log_jumps)
    inside = targets.reshape(len(targets), -1)
    arrived = inside.any(0)
    # From a target's cell, the only jump is to that target's exit, and no clock runs.
    log_rates = np.concatenate(
        [
            np.where(arrived, -np.inf, jumps),
            np.where(inside, 0.0, -np.inf),
            np.where(arrived, -np.inf, log_clocks.reshape(len(log_clocks), -1)),
        ]
    )
    solved = _solve_safely(log_rates[None], len(targets), grid, device, hopeless=np.array([False]))
    solved = solved.reshape(-1, *grid.cells)
    return solved[: len(targets)], solved[len(targets) :] - log_unit


def _log_jumps(log_rates: Array) -> tuple[Array, float]:
    """Return the logarithms of the rates (4, N) as shares of the largest, and that of the largest."""
    own = log_rates.reshape(len(log_rates), -1)
    largest = own.max()
    jumps = own - largest
    return jumps if len(own) == DIRECTIONS else np.vstack([jumps, np.full_like(own, -np.inf)]), largest


def _solve_safely(log_rates: Array, exits: int, grid: Grid, device: Device, hopeless: Array) -> Array:
    """Solve in plain arithmetic unless that is hopeless, and in logarithms any chain that may have lost digits."""
    problems, rows, cells = log_rates.shape
    where = pick_device(device, gains=problems * cells >= CUDA_FROM["cells"])
    solve = partial(_by_either_route, exits=exits, plane=Plane.of(grid), device=where)
    result = np.full((problems, max(rows - DIRECTIONS, 1), cells), np.nan)
    if not hopeless.all():
        result[~hopeless] = solve(log_rates[~hopeless] if hopeless.any() else log_rates, in_logarithms=False)
    # A zero may be exact. If it comes from underflow, a result next to it is small enough to widen the span.
    known = np.where(result == -np.inf, 0, result)
    least_rate = log_rates.min((1, 2), where=log_rates > -np.inf, initial=0)
    unsafe = ~(known.max((1, 2)) < SAFE_SPAN + known.min((1, 2)) + least_rate)
    if unsafe.any():
        result[unsafe] = solve(log_rates[unsafe], in_logarithms=True)
    return result


def _by_either_route(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool, device: torch.device) -> Array:
    global _cells_solved
    if device.type == "cpu":
        _cells_solved += log_rates[:, 0].size * (16 if in_logarithms else 1)
        if _cells_solved > COMPILE_AFTER and os.environ.get("NUMBA_DISABLE_JIT", "0") == "0":
            from rlbias_core.landscape import _compiled_elimination as compiled

            return compiled.log_solutions(log_rates, exits, plane, in_logarithms=in_logarithms)
    return log_solutions(log_rates, exits, plane, in_logarithms, device)


@torch.inference_mode()
def log_solutions(log_rates: Array, exits: int, plane: Plane, in_logarithms: bool, device: torch.device) -> Array:
    """Return the logarithms of each chain's density (P, 1, N), or of its exit probabilities and times (1, E, N).

    The rates cross to the device once, and the result once. In between, nothing waits for it.
    """
    ops = Logarithmic() if in_logarithms else Plain()
    padded = torch.as_tensor(np.pad(log_rates, [(0, 0), (0, 0), (0, 1)], constant_values=-np.inf), device=device)
    solve = _prospects if exits else _density
    return ops.to_log(solve(Chains(ops.from_log(padded), exits), dissect(plane, device), ops)).cpu().numpy()


def _density(chains: Chains, levels: list[Level], ops: Plain) -> Tensor:
    """Propagate the last cell's density back down, from each ring to its separator."""
    problems, _, padded_cells = chains.rates.shape
    gains, _ = eliminate(chains, levels, ops)
    density = chains.rates.new_full((padded_cells, problems), ops.zero).index_fill_(0, levels[0].ring[0], ops.one)
    for level in levels:
        inside = ops.matmul(density[level.ring].mT.flatten(0, 1)[:, None], gains.pop(0).flatten(0, 1))
        density[level.separator] = inside.view(len(level.ring), problems, -1).mT
    return density[:-1].T[:, None]


def _prospects(chains: Chains, levels: list[Level], ops: Plain) -> Tensor:
    """Propagate the last cell's probabilities and times back down, for one chain."""
    onward, last = eliminate(chains, levels, ops)
    prospects = chains.rates.new_full((chains.rates.shape[2], last.shape[1]), ops.zero)
    prospects[levels[0].ring[0]] = ops.divide(last, ops.sum(last[:, : chains.exits], 1))
    for level in levels:
        by_ring, direct = onward.pop(0)[:, 0].tensor_split([level.ring.shape[1]], 2)
        prospects[level.separator] = ops.add_matmul(direct, by_ring, prospects[level.ring])
    return prospects[:-1].T[None]
