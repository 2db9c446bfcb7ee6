"""The two questions that we put to a jump process: where it spends its time, and how and when it ends."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from rlbias_core._checks import Array
from rlbias_core.landscape.arithmetic import Logarithmic, Plain
from rlbias_core.landscape.dissection import Level, dissect
from rlbias_core.landscape.elimination import DIRECTIONS, Chains, eliminate
from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.process import JumpProcess

# Underflow changes a rate by at most 1e-308 of the largest. That changes a result, relatively, by no more than
# this times a hitting time, over the least chance. In a stationary state, hitting times are below
# N / (least rate × least mass). So plain arithmetic is safe while the logarithms of rates and results span less than:
SAFE_SPAN = 600.0

Solver = Callable[[Chains, list[Level], Plain], Tensor]


def log_stationary(processes: Sequence[JumpProcess], device: torch.device) -> Array:
    """Return ln ρ up to a constant, shape (P, *cells), for P processes on grids of one shape."""
    grid = processes[0].grid
    log_rates = np.stack([_log_jumps(process)[0] for process in processes])
    return _solve_safely(_density, log_rates, 0, grid, device).reshape(-1, *grid.cells)


def log_passage(process: JumpProcess, targets: Array, log_clocks: Array, device: torch.device) -> tuple[Array, Array]:
    """Return the logarithms of the chance of each target (T, *cells), and of the mean time on each clock (C, *cells).

    Args:
        process: The walk.
        targets: Masks that do not overlap, shape ``(T, *cells)``.
        log_clocks: The logarithm of how fast each clock runs in each cell, shape ``(C, *cells)``.
        device: Where to solve.
    """
    grid = process.grid
    jumps, log_unit = _log_jumps(process)
    inside = targets.reshape(len(targets), -1)
    arrived = inside.any(0)
    # From a target's cell, the only jump is to that target's exit, and the clocks stand still.
    log_rates = np.concatenate(
        [
            np.where(arrived, -np.inf, jumps),
            np.where(inside, 0.0, -np.inf),
            np.where(arrived, -np.inf, log_clocks.reshape(len(log_clocks), -1)),
        ]
    )
    solved = _solve_safely(_prospects, log_rates[None], len(targets), grid, device)
    solved = solved.reshape(-1, *grid.cells)
    return solved[: len(targets)], solved[len(targets) :] - log_unit


def _log_jumps(process: JumpProcess) -> tuple[Array, float]:
    """Return the logarithms of the rates (4, N) as shares of the largest, and that of the largest."""
    own = process.log_rates().reshape(2 * len(process.grid.cells), -1)
    largest = own.max()
    jumps = np.full((DIRECTIONS, own.shape[1]), -np.inf)
    jumps[: len(own)] = own - largest
    return jumps, largest


def _solve_safely(solve: Solver, log_rates: Array, exits: int, grid: Grid, device: torch.device) -> Array:
    """Solve in plain arithmetic, and again in logarithms any chain that may have lost digits."""
    levels = dissect((*grid.cells, 1)[:2], (*grid.periodic, False)[:2])  # a line is a plane that is one cell wide
    padded = torch.as_tensor(np.pad(log_rates, [(0, 0), (0, 0), (0, 1)], constant_values=-np.inf), device=device)

    def attempt(logs: Tensor, ops: Plain) -> Tensor:
        return ops.to_log(solve(Chains(ops.from_log(logs), exits), levels, ops)).flatten(1)

    with torch.inference_mode():
        result = attempt(padded, Plain())
        # A zero may be exact. If it comes from underflow, a result next to it is small enough to widen the span.
        known = result.nan_to_num(nan=math.inf, posinf=math.inf, neginf=0.0)
        span = known.amax(1) - known.amin(1) - padded.nan_to_num(neginf=0.0).amin((1, 2))
        unsafe = ~(span < SAFE_SPAN)
        if unsafe.any():
            result[unsafe] = attempt(padded[unsafe], Logarithmic())
    return result.cpu().numpy()


def _density(chains: Chains, levels: list[Level], ops: Plain) -> Tensor:
    """Spread the last cell's density back down, from each ring to its separator. The shape is (P, N)."""
    problems, _, padded_cells = chains.rates.shape
    gains, _ = eliminate(chains, levels, ops)
    density = chains.rates.new_full((padded_cells, problems), ops.zero)
    density[int(levels[0].ring[0, 0])] = ops.one
    for level in levels:
        ring, separator = _cells(level, density.device)
        inside = ops.matmul(density[ring].mT.flatten(0, 1)[:, None], gains.pop(0).flatten(0, 1))
        density[separator] = inside.view(len(ring), problems, -1).mT
    return density[:-1].T


def _prospects(chains: Chains, levels: list[Level], ops: Plain) -> Tensor:
    """Spread the last cell's chances and times back down, for one chain. The shape is (1, E, N)."""
    onward, last = eliminate(chains, levels, ops)
    prospects = chains.rates.new_full((chains.rates.shape[2], last.shape[1]), ops.zero)
    prospects[int(levels[0].ring[0, 0])] = ops.divide(last, ops.sum(last[:, : chains.exits], 1))[0]
    for level in levels:
        ring, separator = _cells(level, prospects.device)
        by_ring, direct = onward.pop(0)[:, 0].tensor_split([ring.shape[1]], 2)
        prospects[separator] = ops.add_matmul(direct, by_ring, prospects[ring])
    return prospects[:-1].T[None]


def _cells(level: Level, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.as_tensor(level.ring, device=device), torch.as_tensor(level.separator, device=device)
