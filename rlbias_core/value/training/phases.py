"""What a training run is asked to do."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rlbias_core._checks import check_fits, count, number, one_of, positive
from rlbias_core.value.sgd import Rule
from rlbias_core.value.update import METHODS, Method, TDUpdate

CHUNK = 250  # steps between transfers to the host
CHUNK_ROWS = 2**23  # the most rows × steps between them, since each step keeps its values until then


@dataclass(frozen=True)
class Phase:
    """Full-batch steps by the rule of ``torch.optim.SGD``. Each phase starts with no momentum.

    Attributes:
        method: ``"semi"`` or ``"residual"``.
        steps: How many steps to take.
        lr: The learning rate. Leave it out for a ``TDUpdate`` with an optimiser, which then takes the steps.
        momentum: The share of its velocity that a step keeps.
        dampening: With momentum, the share of each gradient after the first that is left out.
    """

    method: Method
    steps: int
    lr: float | None = None
    momentum: float = 0.0
    dampening: float = 0.0

    def __post_init__(self) -> None:
        one_of("method", self.method, METHODS)
        object.__setattr__(self, "steps", count("steps", self.steps, 0))
        for name in ("momentum", "dampening"):
            object.__setattr__(self, name, number(name, getattr(self, name), 0, 1))
        if self.lr is not None:
            object.__setattr__(self, "lr", positive("lr", self.lr))
        elif self.momentum:
            raise ValueError("momentum needs an lr. An update's own optimizer keeps its own momentum.")


def check_phases(phases: Phase | Sequence[Phase], update: TDUpdate) -> list[Phase]:
    """Return a list of phases that holds at least one step, and that suits an update."""
    listed = list(phases) if np.iterable(phases) else [phases]
    checked = [phase for phase in listed if isinstance(phase, Phase)]
    if len(checked) < len(listed) or not total_steps(checked):
        raise ValueError(f"phases must be a list of Phase(method, steps, lr) with some steps, but is {phases!r}.")
    check_fits(f"The losses of {total_steps(checked):,} steps", 16 * total_steps(checked), "Take fewer steps.")
    if update.optimizer is None and any(phase.lr is None for phase in checked):
        raise ValueError("phases must each have an lr, since the update has no optimizer.")
    if update.optimizer is not None and any(phase.lr is not None for phase in checked):
        raise ValueError("phases must be Phase(method, steps) with no lr, since the update's optimizer has its own.")
    return checked


def total_steps(phases: Sequence[Phase]) -> int:
    """Return the length of a run."""
    return sum(phase.steps for phase in phases)


@dataclass(frozen=True)
class Chunk:
    """Some ``steps`` by one ``rule``, from step ``start`` of the run. The first chunk of a phase ``opens`` it."""

    rule: Rule
    start: int
    steps: int
    opens: bool


def longest_chunk(updates: Sequence[TDUpdate]) -> int:
    """Return how many steps of some updates to take between transfers."""
    return int(np.clip(CHUNK_ROWS // sum(map(len, updates)), 1, CHUNK))


def chunks(phases: Sequence[Phase], *periods: int) -> Iterator[Chunk]:
    """Cut a run at the multiples of some periods."""
    start = 0
    for phase in phases:
        end = start + phase.steps
        lr = math.nan if phase.lr is None else phase.lr
        if phase.steps:  # torch does not dampen the first gradient, so that step goes alone
            yield Chunk(rule=Rule(phase.method, lr, phase.momentum), start=start, steps=1, opens=True)
            start += 1
        gain = 1 - phase.dampening if phase.momentum else 1.0
        rule = Rule(method=phase.method, lr=lr, momentum=phase.momentum, gain=gain)
        while start < end:
            steps = min(end - start, *(period - start % period for period in periods))
            yield Chunk(rule=rule, start=start, steps=steps, opens=False)
            start += steps
