"""An explorer of any families of updates on two parameters: pick a family, and turn its dial."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import show
from rlbias_core._drawing.style import BLUE, INK, draw_field, label_at, literal, panels
from rlbias_core.landscape import Grid, Landscape, LandscapeWarning, solve_landscapes
from rlbias_core.views.explorers.page import Explorer, rounded

ARROWS_ACROSS = 8
DECADES = (-4, 2)  # of the errors that are drawn


@dataclass(frozen=True)
class Scene:
    """One update, as ``scene_explorer`` shows it.

    Attributes:
        force: Maps parameters ``(..., 2)`` to its force there.
        paths: Some runs, shape ``(K, T, 2)``, recorded at even intervals from the first step to the last.
        errors: A positive measure of each record, shape ``(K, T)``.
        points: Its fixed points, each as its parameters and whether it attracts.
        note: A sentence for the readout.
    """

    force: Callable[[Array], Array]
    paths: Array
    errors: Array
    points: Sequence[tuple[Array, bool]]
    note: str = ""


def scene_explorer(
    families: Mapping[str, Mapping[str, Scene]], grid: Grid, sigma: float, *, steps: int, labels: Mapping[str, str]
) -> Explorer:
    """Show each scene's effective landscape with its paths, beside their errors.

    Args:
        families: For each entry of the menu, the scene at each named setting of the dial. All need as many settings.
        grid: The landscapes' box and cells.
        sigma: Their noise.
        steps: The length of the runs.
        labels: The names of the ``"menu"``, the ``"dial"``, the ``"error"`` and the axes ``"x"`` and ``"y"``.
    """
    if len({len(scenes) for scenes in families.values()}) != 1 or not all(families.values()):
        raise ValueError("families must each hold the same number of scenes, and at least one.")
    probes = tuple(slice(n // ARROWS_ACROSS // 2, None, max(n // ARROWS_ACROSS, 1)) for n in grid.cells)
    figure, axes = panels(2, height=4.1)
    menu: list[dict[str, object]] = []
    for name, scenes in families.items():
        with warnings.catch_warnings(action="ignore", category=LandscapeWarning):  # the readout speaks of the walls
            lands = solve_landscapes([scene.force for scene in scenes.values()], grid, sigma)
        drawn = [
            {
                "setting": str(setting),
                "potential": rounded(land.potential, 3),
                "flux": rounded((land.flux / np.linalg.norm(land.force, axis=-1).max())[probes].reshape(-1, 2), 2),
                "heldByAWall": land.held_by_a_wall,
                "paths": rounded(scene.paths, 3),
                "errors": rounded(np.log10(scene.errors.clip(min=1e-9)), 3),
                "points": [{"theta": theta, "attracts": bool(attracts)} for theta, attracts in scene.points],
                "note": scene.note,
            }
            for (setting, scene), land in zip(scenes.items(), lands, strict=True)
        ]
        if not menu:
            for ax, end in zip(axes, (0, -1), strict=True):
                setting = list(scenes)[end]
                _draw_scene(ax, scenes[setting], lands[end], f"{name}: {setting}", (labels["x"], labels["y"]))
        menu.append({"name": str(name), "scenes": drawn})
    data = {"families": menu, "bounds": grid.bounds, "steps": steps, "labels": dict(labels), "decades": DECADES}
    data["probes"] = rounded(grid.points[probes].reshape(-1, 2))
    return Explorer(("scenes.js",), data, show(figure, "The landscape and the paths, at the two ends of the dial."))


def _draw_scene(ax: Axes, scene: Scene, land: Landscape, title: str, labels: Sequence[str]) -> None:
    saddle = not all(attracts for _, attracts in scene.points)
    draw_field(ax, land.grid, land.potential, literal(title), labels, saddle=saddle)
    ax.plot(*scene.paths.T, color=BLUE, linewidth=1.6)
    ax.plot(*scene.paths[:, 0].T, "o", color=BLUE, mec="white")
    for theta, attracts in scene.points:
        ax.plot(*theta, "*", markersize=14, color=INK if attracts else "white", mec=INK, zorder=5)
        label_at(ax, theta, "stable" if attracts else "unstable", (0, 15))
