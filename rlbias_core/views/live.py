"""Panels that recompute through the core. Outside a running notebook, a reader sees their first picture."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rlbias_core._checks import Array, number, positive
from rlbias_core._drawing.style import ARROWS, curves, draw_arrows, draw_field, panels
from rlbias_core.landscape import Grid, Landscape, LandscapeWarning, solve_landscape
from rlbias_core.landscape.process import Force
from rlbias_core.landscape.solve import TOLERANCE
from rlbias_core.mdp import Transitions
from rlbias_core.policy import Episodes, PolicyConfig, train_policy
from rlbias_core.policy.config import OPTIMIZERS
from rlbias_core.policy.estimator import WEIGHTINGS
from rlbias_core.problems import control, four_states
from rlbias_core.value import fixed_points, linear_force
from rlbias_core.views._panel import Panel, PartlyDrawn, in_words, log_slider, slider
from rlbias_core.views.landscapes import draw_solutions, plane_problem

__all__ = ["Panel", "landscape_panel", "policy_panel"]

SINGULAR = "The problem is singular here: under one policy, the solutions fill a line or the plane, or do not exist. "
_KINDS = {
    "marginal": "“Marginal” means that along one direction the force neither attracts nor repels.",
    "undecided": "“Undecided” means that the two actions tie there, or that rounding hides whether it attracts.",
}
_TITLE = "Effective landscape U"
_ROUNDING = 1e-9  # anything under this share of its scale is rounding noise
_MAX_SHIFT = 10**4
_OUTCOMES = {
    "waiting": "had not started.",
    "training": "was interrupted, with {played} of {epochs} epochs played.",
    "finished": "finished.",
    "collapsed": "collapsed: it trained to the end, but its return fell back to about where it began, or lower.",
    "non-finite": "stopped with {played} of {epochs} epochs played, as “non-finite”.",
}
_NON_FINITE = (
    "That means that a number became infinite or undefined, most often because an update was too large, "
    "and otherwise because the environment gave one."
)


def landscape_panel(
    source: Transitions | Force | None = None, *, gamma: float = four_states.GAMMA, sigma: float = four_states.SIGMA
) -> Panel:
    """Return a panel that solves a landscape on 100² cells whenever a control moves, and shows its estimated error.

    Args:
        source: A batch with one feature and two actions, or a force in two dimensions. By default, the
            four-state example, with controls for its batch and features.
        gamma: The discount to start from.
        sigma: The noise to start from.
    """
    controls = _controls(source, number("gamma", gamma, 0, 1), positive("sigma", sigma))

    def draw(
        sigma: float, width: float, x: float, y: float, arrows: str, gamma: float = 0, **example: Any
    ) -> tuple[Figure, str]:
        figure, ax = panels(height=4.8)
        figure.set_layout_engine("none")  # fitting the layout would draw everything twice
        shift = np.array([[x], [y]])
        if callable(source):
            land, notes = _solve(source, Grid(shift + [-width / 2, width / 2], 100), sigma, controls)
            draw_field(ax, land.grid, _without_noise(land.potential, 1), _TITLE, ("x", "y"))
        else:
            first, second = example.pop("states", (1, 1))
            batch = four_states.batch(first, second, list(example.values())) if source is None else source
            grid = Grid(shift + four_states.box(batch, gamma, width).bounds, 100)
            land, notes = _solve(linear_force(batch, gamma), grid, sigma, controls)
            draw_field(ax, grid, _without_noise(land.potential, 1), _TITLE)
            draw_solutions(ax, batch, gamma)
            notes.insert(0, _solutions_in_words(batch, gamma, grid))
        if arrows in ARROWS:
            field = _without_noise(getattr(land, arrows), np.abs(land.force).max() + sigma)
            if field.any():
                draw_arrows(ax, land.grid, {arrows: field})
            else:
                notes.append(f"The {arrows} is zero everywhere, so it has no arrows.")
        return figure, " ".join(notes)

    return Panel(draw, controls, "An effective landscape.", remedy="Move a control to draw again.")


def _controls(source: Transitions | Force | None, gamma: float, sigma: float) -> dict[str, Any]:
    controls = {}
    if source is None:
        named = [(four_states.name(figure), pair) for figure, pair in four_states.FIGURES.items()]
        controls["states"] = widgets.Dropdown(options=named, description="batch")
        for i, phi in enumerate(four_states.FEATURES):
            controls[f"phi{i + 1}"] = slider(f"φ(s{'₁₂₃'[i]})", phi, low=-0.3, high=0.3, step=0.005, decimals=3)
    elif not callable(source):
        plane_problem(source, gamma)
    if not callable(source):
        controls["gamma"] = slider("γ", gamma, low=0, high=1, step=0.01, decimals=3)
    controls["sigma"] = log_slider("σ", sigma, base=2, low=-11, high=2, step=0.5)
    controls["width"] = slider("box width", 9.5, low=1, high=30, step=0.5, decimals=1)
    for name in ("x", "y"):
        controls[name] = widgets.BoundedFloatText(
            0, min=-_MAX_SHIFT, max=_MAX_SHIFT, step=0.5, description=f"shift {name}"
        )
    controls["arrows"] = widgets.Dropdown(options=["none", *ARROWS], description="arrows")
    return controls


def _without_noise(values: Array, scale: float) -> Array:
    return np.where(np.abs(values) > _ROUNDING * scale, values, 0.0)


def _solutions_in_words(batch: Transitions, gamma: float, grid: Grid) -> str:
    points = fixed_points(batch, gamma)
    places = []
    for point in points:
        x, y = _without_noise(point.theta, np.abs(point.theta).max())
        inside = all(low <= value <= high for value, (low, high) in zip(point.theta, grid.bounds, strict=True))
        places.append(f"{point.kind} at ({in_words(x)}, {in_words(y)})" + ("" if inside else ", outside the box"))
    listed = f"Solutions: {'; '.join(places)}." if places else "Solutions: none."
    meanings = [meaning for kind, meaning in _KINDS.items() if any(point.kind == kind for point in points)]
    text = " ".join([listed, *meanings])
    return SINGULAR + text if _singular(batch, gamma) else text


def _singular(batch: Transitions, gamma: float) -> bool:
    """Whether the force is constant in some direction, on either side of the policy boundary."""
    force = linear_force(batch, gamma)
    slopes = [force(side + np.eye(2)) - force(side) for side in 2 * np.eye(2)]
    return any(np.linalg.matrix_rank(slope, rtol=_ROUNDING) < 2 for slope in slopes)


def _solve(force: Force, grid: Grid, sigma: float, controls: dict[str, Any]) -> tuple[Landscape, list[str]]:
    """Solve these cells as they are, which is quick, and put any doubts in terms of the controls with room."""
    with warnings.catch_warnings(action="ignore", category=LandscapeWarning):
        land = solve_landscape(force, grid, sigma, tolerance=None)
    coarse = land.error > TOLERANCE
    size = "under 1%" if land.error < 0.01 else "over 50%" if land.error > 0.5 else f"{land.error:.0%}"
    notes = [f"The grid's estimated error is {size}."]
    if coarse:
        notes.append("The force is too strong for this σ on cells this wide, so U may be far from its true shape.")
        notes.append(_advice(_finer(controls["sigma"], controls["width"])))
    if land.held_by_a_wall:
        notes.append(f"The force presses {land.held_mass:.0%} of the mass against a wall, so the box shapes U.")
        roomy = not coarse and controls["width"].value < controls["width"].max
        notes.append(_advice(["widening the box", "shifting it"] if roomy else ["shifting the box"]))
        notes.append("If the mass follows the wall, only the wall stops it from running off.")
    if not _without_noise(land.potential, 1).any():
        notes.append("U is flat: every place in the box is equally likely.")
    return land, notes


def _finer(sigma: Any, width: Any) -> list[str]:
    """Return the moves that would resolve the force better."""
    moves = []
    if not np.isclose(sigma.value, sigma.base**sigma.max):
        moves.append("raising σ")
    if width.value > width.min:
        moves.append("narrowing the box")
    return moves if moves else ["shifting the box to where the force is weaker"]


def _advice(moves: list[str]) -> str:
    return f"Try {' or '.join(moves)}."


@dataclass
class _Run:
    """What a run has done so far. Its status is a key of ``_OUTCOMES``."""

    returns: list[float] = field(default_factory=list)
    status: str = "waiting"


def policy_panel(env: Any = control.PENDULUM, config: PolicyConfig | None = None) -> Panel:
    """Return a panel that trains with and without γᵗ, from one seed, when its button is pressed.

    If the notebook is interrupted, the panel draws the epochs that were played.

    Args:
        env: As in ``train_policy``.
        config: Where the controls start; by default, 30 epochs of the pendulum's settings.
    """
    start = control.config(epochs=30) if config is None else config
    controls = _policy_controls(start)
    button = widgets.Button(description="Train")
    bar = widgets.IntProgress(description="progress")

    def draw(seed: int, **changes: Any) -> tuple[Figure, str]:
        settings = replace(start, **changes)
        runs = {name: _Run() for name in WEIGHTINGS}
        bar.value = 0
        bar.max = len(runs) * settings.epochs
        try:
            button.disabled = True  # a press would wait its turn, and then train over the result
            for name, run in runs.items():
                _train(run, env, replace(settings, weighting=WEIGHTINGS[name]), seed, bar)
        except KeyboardInterrupt as interrupt:
            if any(run.returns for run in runs.values()):
                message = _in_words(runs, settings.epochs, controls["lr"])
                raise PartlyDrawn(_figure(runs, settings.epochs), message) from interrupt
            raise
        finally:
            button.disabled = False
        bar.value = bar.max
        return _figure(runs, settings.epochs), _in_words(runs, settings.epochs, controls["lr"])

    alt = "Learning curves with and without γᵗ."
    panel = Panel(draw, controls, alt, button, bar, live=False, remedy="Press Train for a new run.")
    button.on_click(panel.refresh)
    return panel


def _policy_controls(start: PolicyConfig) -> dict[str, Any]:
    return {
        "optimizer": widgets.Dropdown(options=OPTIMIZERS, value=start.optimizer, description="optimiser"),
        "lr": log_slider("learning rate", start.lr, base=10, low=-6, high=-1, step=0.1),
        "gamma": slider("γ", start.gamma, low=0, high=1, step=0.01, decimals=3),
        "kl": slider("KL", start.kl, low=0, high=max(start.kl, 2), step=0.05),
        "epochs": widgets.IntSlider(
            start.epochs, min=1, max=max(start.epochs, 300), description="epochs", continuous_update=False
        ),
        "seed": widgets.BoundedIntText(0, min=0, max=10**6, description="seed"),
    }


def _train(run: _Run, env: Any, config: PolicyConfig, seed: int, bar: Any) -> None:
    """Train, and record each epoch as it is played, so that an interrupt loses none."""

    def record(_epoch: int, _policy: object, episodes: Episodes) -> None:
        run.returns.append(float(episodes.totals().mean()))
        bar.value += 1

    run.status = "training"
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Training stopped after")  # the panel's message says so
        run.status = train_policy(env, config, seed, watch=record, progress=False).status


def _figure(runs: dict[str, _Run], epochs: int) -> Figure:
    figure, ax = panels()
    lines = {name: run.returns + [np.nan] * (epochs - len(run.returns)) for name, run in runs.items() if run.returns}
    curves(ax, range(epochs), lines, marker=".", xlabel="epoch", ylabel="return", xlim=(-0.5, epochs - 0.5))
    ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    return figure


def _in_words(runs: dict[str, _Run], epochs: int, rate: Any) -> str:
    sentences = [
        f"The {name} run {_OUTCOMES[run.status].format(played=len(run.returns), epochs=epochs)}"
        for name, run in runs.items()
    ]
    statuses = {run.status for run in runs.values()}
    if "non-finite" in statuses:
        sentences.append(_NON_FINITE)
    if statuses & {"non-finite", "collapsed"} and not np.isclose(rate.value, rate.base**rate.min, atol=0):
        sentences.append("Try a lower learning rate.")
    first, second = (run.returns for run in runs.values())
    shared = min(len(first), len(second))
    if shared and np.allclose(first[:shared], second[:shared], atol=0):
        sentences.append("Where both have a return it is the same, so one curve hides the other.")
    return " ".join(sentences)
