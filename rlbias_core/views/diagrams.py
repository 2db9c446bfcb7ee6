"""Diagrams of Markov decision processes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, PathPatch, Rectangle
from matplotlib.path import Path

from rlbias_core._checks import Array
from rlbias_core._drawing.style import GREEN, INK, PURPLE, literal, panels
from rlbias_core.problems import four_states, switching

Edge = tuple[str, str, str]  # from, to and label
SUBSCRIPT = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
RADIUS = 0.4  # of a state, in the units of its position
INCHES = 0.85  # in one of those units
BOW = 0.2  # how far an edge bends, if another joins the same two states


def state_names(n: int) -> list[str]:
    """Return "s₁", "s₂" and so on.

    Args:
        n: How many.
    """
    return [f"s{i + 1}".translate(SUBSCRIPT) for i in range(n)]


def mdp_diagram(
    states: Mapping[str, tuple[float, float]],
    edges: Sequence[Edge],
    *,
    dashed: Sequence[Edge] = (),
    terminal: Collection[str] = (),
) -> Figure:
    """Draw an MDP or a Markov chain, with a circle for each state and an arrow for each transition.

    Args:
        states: Each state's position, by its label. A circle is 0.8 wide, and 5.5 across fits a phone.
        edges: Each transition's state, next state and label. A state may lead to itself.
        dashed: The same, for a second action.
        terminal: The states to draw as grey squares.
    """
    figure, ax = panels()
    places = {name: np.array(place, float) for name, place in states.items()}
    centre = np.mean(list(places.values()), axis=0)
    for name, place in places.items():
        square = Rectangle(tuple(place - 0.8 * RADIUS), 1.6 * RADIUS, 1.6 * RADIUS, fc="#D5D5D5", ec=INK)
        ax.add_patch(square if name in terminal else Circle(tuple(place), RADIUS, fc="white", ec=INK))
        ax.text(*place, literal(name), ha="center", va="center", fontsize=9)
    every = [*edges, *dashed]
    for index, (source, target, label) in enumerate(every):
        style = "-" if index < len(edges) else "--"
        if source == target:
            _draw_loop(ax, places[source], places[source] - centre, label, style)
            continue
        shared = sum({source, target} == set(other[:2]) for other in every) > 1
        repeated = (source, target) in [other[:2] for other in every[:index]]
        _draw_edge(ax, places[source], places[target], shared * (-BOW if repeated else BOW), label, style)
    width, height = ax.dataLim.size + 0.2
    figure.set_size_inches(INCHES * width, INCHES * height)
    ax.set(aspect="equal", xmargin=0.1 / width, ymargin=0.1 / height)
    ax.autoscale_view()
    ax.axis("off")
    return figure


def _draw_edge(ax: Axes, start: Array, end: Array, bow: float, label: str, style: str) -> None:
    control = (start + end) / 2 + bow * (end - start)[::-1] * (1, -1)
    tail, head = (place + RADIUS * (control - place) / np.linalg.norm(control - place) for place in (start, end))
    _draw_arrow(ax, [tail, control, head], style)
    _draw_label(ax, (tail + 2 * control + head) / 4, label)


def _draw_loop(ax: Axes, place: Array, outwards: Array, label: str, style: str) -> None:
    angles = np.arctan2(outwards[1], outwards[0]) + np.array([-0.5, -0.55, 0.55, 0.5, 0])
    *curve, beyond = place + RADIUS * (np.array([np.cos(angles), np.sin(angles)]) * (1, 3, 3, 1, 2.9)).T
    _draw_arrow(ax, curve, style)
    _draw_label(ax, beyond, label)
    ax.update_datalim([beyond])


def _draw_arrow(ax: Axes, points: Sequence[Array], style: str) -> None:
    """Draw a Bézier curve of three or four control points, with a solid head whatever the line's style."""
    code = Path.CURVE3 if len(points) == 3 else Path.CURVE4
    path = Path(np.array(points), [Path.MOVETO] + [code] * (len(points) - 1))
    ax.add_patch(PathPatch(path, fill=False, ec=INK, linestyle=style, linewidth=1.2))
    ax.add_artist(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=16, color=INK, linewidth=0))


def _draw_label(ax: Axes, place: Array, label: str) -> None:
    x, y = place
    ax.text(x, y, literal(label), ha="center", va="center", fontsize=9, bbox={"fc": "white", "ec": "none", "pad": 1})


def four_state_diagram() -> Figure:
    """Draw Example 3.1 of Yin et al."""
    names = [f"{name}\n{phi:.3f}" for name, phi in zip(state_names(3), four_states.FEATURES, strict=True)]
    names.append("s₄")
    first, second = (
        [(names[state - 1], names[targets[action] - 1], label) for state, targets in four_states.SUCCESSOR.items()]
        for action, label in enumerate(["a₁", "a₂"])
    )
    states = dict(zip(names, [(0, 0), (2.2, 0.9), (2.2, -0.9), (4.4, 0)], strict=True))
    return mdp_diagram(states, first, dashed=second, terminal=["s₄"])


def grid_world_diagram() -> Figure:
    """Draw Example 4.1 of Yin et al., with the states of the batch shaded."""
    figure, ax = panels(height=3.0)
    for state, (name, (row, column)) in enumerate(zip(state_names(19), switching.CELLS, strict=True), 1):
        reward = switching.PAYS.get(state, 0)
        if reward:
            colour = GREEN if reward > 0 else PURPLE
            note = f"\n{reward:+.0f}".replace("-", "−")
        else:
            colour = "#D5D5D5" if state <= switching.SAMPLED else "white"
            note = "\nstart" if state == switching.SAMPLED else ""
        ax.fill_between([column, column + 1], -row - 1, -row, facecolor=colour, edgecolor=INK, alpha=0.7)
        ax.text(column + 0.5, -row - 0.5, name + note, ha="center", va="center")
    ax.set(aspect="equal")
    ax.axis("off")
    return figure


def alias_diagram() -> Figure:
    """Draw Figure 1 of Pan et al."""
    states = {"s₁\nstart": (0, 0), "s₂": (2.2, 0), "r = 0 ": (0, -1.6), "r = 0": (4.4, 0), "r = 1": (2.2, -1.6)}
    first = [("s₁\nstart", "s₂", "a₁: p"), ("s₂", "r = 0", "a₁: p′")]
    second = [("s₁\nstart", "r = 0 ", "a₂: 1 − p"), ("s₂", "r = 1", "a₂: 1 − p′")]
    return mdp_diagram(states, first, dashed=second, terminal=["r = 0 ", "r = 0", "r = 1"])
