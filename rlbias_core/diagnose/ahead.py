"""The look-ahead run: an update, sped up, on the data that it has now.

The run is cut into segments. Long steps can blow up where the real ones would not, so the speed is controlled as an
ODE solver controls its step: a segment in which the values jump is undone, and tried again at half the speed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rlbias_core._torch.modes import with_gradients
from rlbias_core._torch.sandbox import sandbox
from rlbias_core.value.optimizers import is_linear
from rlbias_core.value.steps import Rule, Stepper
from rlbias_core.value.update import TDUpdate, altered, move_targets, networks, schedule_of, target_pairs

SEGMENTS = 20
SEGMENT = 16  # steps
LARGE = 2**24  # bytes of data that are not worth copying whole
SPEED = 10.0  # at most, each step accepted for so many of the update's own
HORIZON = SEGMENTS * SEGMENT * SPEED  # at full speed
JUMP = 1.5  # a segment may multiply normalised |Q| by this, or take it this far from within the bound
RECOVERY = 1.1  # the speed's growth after each segment that is accepted
# An adaptive optimiser's long steps fit the targets sooner than their length says. So its target network's clock runs
# at this power of the speed, which was chosen on the zoo's development tasks.
TARGET_POWER = 1.5


@dataclass(frozen=True)
class Progress:
    """Where a run is after a segment.

    Attributes:
        steps: How many of the update's own steps it has stood for.
        size: Normalised |Q|: the largest |Q|, divided by the value bound.
    """

    steps: float
    size: float


def run_ahead(update: TDUpdate, measure: Callable[[], float], seed: int, lr_scale: float = 1.0) -> Iterator[Progress]:
    """Train an update's own networks, inside the caller's sandbox, and yield after each segment.

    Args:
        update: It needs an optimiser or a step, and a schedule for any target network.
        measure: Returns the present normalised |Q|.
        seed: For the minibatches.
        lr_scale: Multiplies the update's learning rates.
    """
    stepper = Stepper(altered(update, refresh_every=None, tau=None), seed, streams=update.data.nbytes > LARGE)
    step = update.step or (lambda: stepper.step(Rule("semi", lr=0.0), record=False))
    is_sgd = update.optimizer is not None and is_linear(update.optimizer)
    pairs = target_pairs(update) | update.other_targets
    period, share = schedule_of(update) or (math.inf, 0.0)

    @with_gradients
    def advance(clock: float, speed: float) -> float:
        """Take a segment's steps, and move the target network when that falls due. Return its clock."""
        tick = speed if is_sgd else speed**TARGET_POWER
        for _ in range(SEGMENT):
            step()
            if moves := (clock + tick) // period - clock // period:
                move_targets(pairs, 1 - (1 - share) ** moves)
            clock += tick
        return clock

    here = Progress(0.0, measure())
    clock = float(update.steps_taken)
    speed = SPEED
    for _ in range(SEGMENTS):
        with sandbox(networks(update), speed * lr_scale) as segment:
            later = advance(clock, speed)
            size = measure()
            accepted = speed == 1 or size < JUMP * max(here.size, 1)
            if accepted:
                segment.keep()
        if accepted:
            here = Progress(here.steps + SEGMENT * speed, size)
            clock = later
        speed = min(RECOVERY * speed, SPEED) if accepted else max(speed / 2, 1)
        yield here
