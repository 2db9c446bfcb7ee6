"""The explorer of noisy runs that leave a stable solution."""

import numpy as np

from rlbias_core.landscape import Grid, first_passage
from rlbias_core.problems import four_states, sampled
from rlbias_core.value import fixed_points
from rlbias_core.value.linear import LinearProblem
from rlbias_core.views.explorers.page import Explorer, rounded
from rlbias_core.views.explorers.planes import script_points, script_rows
from rlbias_core.views.notebook import show
from rlbias_core.views.style import curves, panels

STEP_SIZES = (2, 4, 8, 16)
REWARD_NOISES = (0.2, 0.3, 0.4, 0.5, 0.6)
EXIT = 7.0  # a run has escaped once θ(a₂) is above this
GRID = Grid([(-16, 16), (-20, 8)], cells=(96, 112))


def escape_explorer() -> Explorer:
    """Set the step size and the rewards' noise, and watch runs of Q-learning escape against the predicted time."""
    batch = four_states.batch()
    gamma = four_states.GAMMA
    start = fixed_points(batch, gamma)[0].theta

    def mean_steps(lr: float, noise: float) -> float:
        learner = sampled.SampledQ(batch, gamma, lr, noise)
        passage = first_passage(learner.force, GRID, lr, [GRID.points[..., 1] > EXIT], diffusion=learner.diffusion)
        return float(np.exp(passage.log_time[GRID.cell_of(start)]) / lr)

    predicted = np.array([[mean_steps(lr, noise) for noise in REWARD_NOISES] for lr in STEP_SIZES])
    figure, ax = panels()
    lines = {f"step size {lr}": steps for lr, steps in zip(STEP_SIZES, predicted, strict=True)}
    curves(ax, REWARD_NOISES, lines, marker="o", xlabel="reward noise", ylabel="mean steps to escape", yscale="log")
    ax.set_title("Predicted stays. The long ones are extrapolations", fontsize=10)
    data = {
        "rows": script_rows(LinearProblem.of(batch, gamma)),
        "points": script_points(batch, gamma),
        "start": start,
        "exit": EXIT,
        "stepSizes": STEP_SIZES,
        "noises": REWARD_NOISES,
        "predicted": rounded(predicted),
    }
    alt = "The predicted time to escape falls by many powers of ten as the step size or the reward noise grows."
    return Explorer(("linear.js", "escape.js"), data, show(figure, alt))
