"""The pictures of a saddle, against runs of the update and against a closed form."""

import numpy as np
import pytest

from rlbias_core import views
from rlbias_core._drawing import style
from rlbias_core.landscape import Grid
from rlbias_core.problems import four_states
from rlbias_core.value import fixed_points, trajectories


@pytest.mark.parametrize("number", [4, 5, 12, 13])
def test_runs_converge_on_one_side_of_the_separatrix_and_diverge_on_the_other(number):
    batch = four_states.batch(*four_states.FIGURES[number])
    _, ax = views.panels()
    views.draw_flow(ax, batch, 0.9, four_states.box(batch))
    (stable,) = (point.theta for point in fixed_points(batch, 0.9) if point.kind == "stable")
    arms = [line.get_xydata() for line in ax.lines if line.get_linestyle() == "--"]
    assert len(arms) == 2
    for arm in arms:
        along = arm[-1] - arm[-2]
        across = 0.1 * along[::-1] * (1, -1) / np.linalg.norm(along)
        ends = trajectories(batch, 0.9, [arm[-1] + across, arm[-1] - across], steps=20_000, lr=1).theta[:, -1]
        near, far = np.sort(np.linalg.norm(ends - stable, axis=1))
        assert near < 1e-3 and not far < 100  # a run that has diverged ends as NaN


def test_the_bold_contour_is_at_the_height_of_the_saddle():
    grid = Grid([(-2, 2), (-2, 2)], 101)
    x, y = np.moveaxis(grid.points, -1, 0)
    _, ax = views.panels()
    views.draw_field(ax, grid, (x**2 - 1) ** 2 + 3 * (y - x / 2) ** 2, saddle=True)
    assert ax.collections[0].levels == pytest.approx([1])


def test_no_solution_has_the_colour_of_an_update_or_a_shade_of_it():
    assert not set(style.SOLUTION) & {*style.RESERVED.values(), style.SKY, style.ORANGE}
