"""Pictures of what a policy network's hidden layer represents."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from rlbias_core._checks import Array
from rlbias_core._drawing.style import literal, panels


def feature_maps(rows: Sequence[Mapping[str, Array]], actions: Array) -> Figure:
    """Scatter features' principal components, coloured by action, with each one's absolute correlation with it.

    Args:
        rows: For each row of panels, its two components ``(N, 2)`` by name, signed alike in every panel.
        actions: The action in each of the N states.
    """
    figure, axes = panels(len(rows[0]), len(rows), height=9.2 / (len(rows[0]) + 0.5), squeeze=False)
    low, high = np.quantile(actions, [0.02, 0.98])
    for line, row in zip(axes, rows, strict=True):
        for ax, (name, points) in zip(line, row.items(), strict=True):
            dots = ax.scatter(*points.T, c=actions, s=3, vmin=low, vmax=high, linewidths=0)
            first, second = np.abs(np.corrcoef(actions, points.T)[0, 1:])
            ax.set_title(f"{literal(name)}\n$r_x$ = {first:.2f}, $r_y$ = {second:.2f}", fontsize=9)
            ax.set(xticks=[], yticks=[])
    figure.supxlabel("first principal component ($r_x$: its absolute correlation with the action)", fontsize=10)
    figure.supylabel("second principal component ($r_y$)", fontsize=10)
    figure.colorbar(dots, ax=axes, label="action taken", shrink=0.8)
    return figure
