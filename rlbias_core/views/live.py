"""Panels that recompute through the core. They need a kernel; a rendered page shows their first picture."""

import io
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets
import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import number, positive
from rlbias_core._console import for_console
from rlbias_core.landscape import Force, Grid, Landscape, LandscapeWarning, solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.policy import OPTIMIZERS, WEIGHTINGS, PolicyConfig, train_policy
from rlbias_core.problems import control, four_states
from rlbias_core.value import fixed_points, linear_force
from rlbias_core.views.landscapes import ARROWS, draw_arrows, draw_field, draw_solutions, plane_problem
from rlbias_core.views.notebook import Picture
from rlbias_core.views.style import curves, panels

__all__ = ["Panel", "landscape_panel", "policy_panel"]

STILL = "This panel needs Python. Run <code>make lab</code> and open this chapter to move its controls."
SINGULAR = "The problem is singular here: under one policy, the solutions fill a line or do not exist. "
Draw = Callable[..., tuple[Figure, str]]


class Panel:
    """Controls above a picture and a message. A setting that the core refuses shows as the message.

    Args:
        draw: Takes the controls' values by name, and returns a figure and a message.
        controls: The ipywidgets, by name.
        alt: A description of the picture.
        extras: Further widgets, whose values ``draw`` does not take.
        live: Whether to redraw whenever a control moves.

    Attributes:
        controls: The same widgets.
        message: The text under the picture.
    """

    def __init__(self, draw: Draw, controls: dict[str, Any], alt: str, *extras: Any, live: bool = True) -> None:
        self.controls = controls
        self.message = ""
        self._draw = draw
        self._alt = alt
        self._image = widgets.Image(
            format="png", layout={"max_width": "100%", "object_fit": "contain", "width": "560px"}
        )
        self._note = widgets.HTML()
        row = widgets.HBox([*controls.values(), *extras], layout={"flex_flow": "row wrap"})
        self._box = widgets.VBox([row, self._image, self._note])
        if live:
            for each in controls.values():
                each.observe(self.refresh, "value")
        self.refresh()

    def refresh(self, _: object = None) -> None:
        """Recompute from the controls' present values."""
        png = io.BytesIO()
        try:
            figure, self.message = self._draw(**{name: each.value for name, each in self.controls.items()})
            figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
        except Exception as error:  # a widget's callback would swallow it, and leave a stale picture
            cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            self.message = f"Cannot draw this. {cause}"
        self._image.value = png.getvalue()
        self._image.layout.display = None if png.tell() else "none"
        self._note.value = f'<p role="status" class="mathjax_ignore" style="line-height:1.4">{escape(self.message)}</p>'

    @property
    def picture(self) -> Picture | None:
        """The present picture, or None if the settings were refused."""
        return Picture(bytes(self._image.value), self._alt) if self._image.value else None

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        still = f"{self.picture._repr_html_() if self.picture else ''}{self._note.value}<p><em>{STILL}</em></p>"
        return self._box._repr_mimebundle_() | {
            "text/html": f'<div class="rlbias-panel">{still}</div>',
            "text/plain": repr(self),
        }

    def __repr__(self) -> str:
        return for_console(f"{self._alt} {self.message}")


def _slider(name: str, value: float, low: float, high: float, step: float, kind: Any = widgets.FloatSlider) -> Any:
    shown = {"readout_format": ".3g", "continuous_update": False}
    return kind(value=value, min=low, max=high, step=step, description=name, **shown)


def landscape_panel(
    source: Transitions | Force | None = None, *, gamma: float = four_states.GAMMA, sigma: float = four_states.SIGMA
) -> Panel:
    """Return a panel that solves a landscape on 100² cells whenever a control moves.

    Args:
        source: A batch with one feature and two actions, or a force in two dimensions. By default, the
            four-state example, with controls for its batch and embeddings.
        gamma: The discount to start from.
        sigma: The noise to start from.
    """
    controls = {}
    gamma = number("gamma", gamma, 0, 1)
    power = float(np.log2(positive("sigma", sigma)))
    if source is None:
        named = [(four_states.name(figure), pair) for figure, pair in four_states.FIGURES.items()]
        controls["states"] = widgets.Dropdown(options=named, description="batch")
        for i, phi in enumerate(four_states.FEATURES):
            controls[f"phi{i + 1}"] = _slider(f"φ(s{'₁₂₃'[i]})", phi, -0.3, 0.3, 0.005)
    elif not callable(source):
        plane_problem(source, gamma)
    if not callable(source):
        controls["gamma"] = _slider("γ", gamma, 0, 1, 0.01)
    controls["sigma"] = _slider(
        "σ", sigma, min(power, -11), max(power, 2), 0.5, partial(widgets.FloatLogSlider, base=2)
    )
    controls["width"] = _slider("box width", 9.5, 1, 30, 0.5)
    controls |= {name: widgets.FloatText(0, step=0.5, description=f"shift {name}") for name in ("x", "y")}
    controls["arrows"] = widgets.Dropdown(options=["none", *ARROWS], description="arrows")

    def draw(
        sigma: float, width: float, x: float, y: float, arrows: str, gamma: float = 0, **example: Any
    ) -> tuple[Figure, str]:
        figure, ax = panels(height=4.8)
        figure.set_layout_engine("none")  # fitting the layout would draw everything twice
        shift = np.array([[x], [y]])
        if callable(source):
            land, notes = _solve(source, Grid(shift + [-width / 2, width / 2], 100), sigma)
            draw_field(ax, land.grid, land.potential, "Effective landscape U", ("x", "y"))
        else:
            first, second = example.pop("states", (1, 1))
            batch = four_states.batch(first, second, list(example.values())) if source is None else source
            grid = Grid(shift + four_states.box(batch, gamma, width).bounds, 100)
            land, notes = _solve(linear_force(batch, gamma), grid, sigma)
            draw_field(ax, grid, land.potential, "Effective landscape U")
            draw_solutions(ax, batch, gamma)
            notes.insert(0, _solutions_in_words(batch, gamma))
        if arrows in ARROWS:
            draw_arrows(ax, land.grid, {arrows: getattr(land, arrows)})
        return figure, " ".join(notes)

    return Panel(draw, controls, "An effective landscape.")


def _solutions_in_words(batch: Transitions, gamma: float) -> str:
    places = [f"{point.kind} at ({point.theta[0]:.3g}, {point.theta[1]:.3g})" for point in fixed_points(batch, gamma)]
    text = f"Solutions: {'; '.join(places)}." if places else "Solutions: none."
    return SINGULAR + text if _singular(batch, gamma) else text


def _singular(batch: Transitions, gamma: float) -> bool:
    """Whether the force is constant in some direction, on either side of the policy boundary."""
    force = linear_force(batch, gamma)
    slopes = [force(side + np.eye(2)) - force(side) for side in 2 * np.eye(2)]
    return any(np.linalg.matrix_rank(slope, rtol=1e-9) < 2 for slope in slopes)


def _solve(force: Force, grid: Grid, sigma: float) -> tuple[Landscape, list[str]]:
    with warnings.catch_warnings(record=True, action="always", category=LandscapeWarning) as caught:
        return solve_landscape(force, grid, sigma), [str(warning.message) for warning in caught]


def policy_panel(env: Any = control.PENDULUM, config: PolicyConfig | None = None) -> Panel:
    """Return a panel that trains with and without γᵗ, from one seed, when its button is pressed.

    Args:
        env: As in ``train_policy``.
        config: Where the controls start; by default, 30 epochs of the pendulum's settings.
    """
    start = control.config(epochs=30) if config is None else config
    power = float(np.log10(start.lr))
    controls = {
        "optimizer": widgets.Dropdown(options=OPTIMIZERS, value=start.optimizer, description="optimiser"),
        "lr": _slider("rate", start.lr, min(power, -6), max(power, -1), 0.1, widgets.FloatLogSlider),
        "gamma": _slider("γ", start.gamma, 0, 1, 0.01),
        "kl": _slider("KL", start.kl, 0, max(start.kl, 2), 0.05),
        "epochs": _slider("epochs", start.epochs, 1, max(start.epochs, 300), 1, widgets.IntSlider),
        "seed": widgets.BoundedIntText(0, min=0, max=10**6, description="seed"),
    }
    button = widgets.Button(description="Train")
    bar = widgets.IntProgress(description="progress")

    def advance(*_: object) -> None:
        bar.value += 1

    def draw(seed: int, **changes: Any) -> tuple[Figure, str]:
        bar.value = 0
        bar.max = 2 * changes["epochs"]
        runs = {}
        for name, weighting in WEIGHTINGS.items():
            settings = replace(start, weighting=weighting, **changes)
            runs[name] = train_policy(env, settings, seed, watch=advance, progress=False)
        bar.value = bar.max
        figure, ax = panels()
        lines = {name: run.returns for name, run in runs.items()}
        curves(ax, range(changes["epochs"]), lines, marker=".", xlabel="epoch", ylabel="return")
        return figure, " ".join(f"The {name} run is recorded as {run.status}." for name, run in runs.items())

    panel = Panel(draw, controls, "Learning curves with and without the discount.", button, bar, live=False)
    button.on_click(panel.refresh)
    return panel
