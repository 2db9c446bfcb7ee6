import numpy as np
import pytest
import torch

from rlbias_core.landscape import Grid, solve_landscape, solve_landscapes

SQUARE = Grid([(-1, 1), (-1, 1)], 8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Grid([(1, 0)], 5), "bounds must have low < high"),
        (lambda: Grid([(0, np.inf)], 5), "bounds must be finite"),
        (lambda: Grid([(0, 1)] * 3, 5), "3 dimensions"),
        (lambda: Grid([(0, 1)] * 2, (5, 5, 5)), "cells must be one value or one for each"),
        (lambda: Grid([(0, 1)], 5.5), "cells must be a whole number"),
        (lambda: Grid([(0, 1)], 1), "cells must be at least 2"),
        (lambda: Grid([(0, 1)] * 2, 10**6), "past the limit"),
        (lambda: solve_landscape(np.negative, SQUARE, 0), "sigma must be positive"),
        (lambda: solve_landscape(np.negative, SQUARE, np.nan), "sigma must be finite"),
        (lambda: solve_landscape(np.negative, SQUARE, 1e-320), "Raise sigma"),
        (lambda: solve_landscape(lambda p: p * np.nan, SQUARE, 1), "force must be finite"),
        (lambda: solve_landscape(lambda p: p[..., :1], SQUARE, 1), r"force must return.*\(8, 8, 2\)"),
        (lambda: solve_landscape(lambda p: (p[..., 0], p[..., 1]), SQUARE, 1), "np.stack"),
        (lambda: solve_landscape(lambda p: p * 1j, SQUARE, 1), "force must hold real numbers"),
        (lambda: solve_landscape(SQUARE.points, SQUARE, 1), "force must be a function"),
        (lambda: solve_landscape(np.negative, SQUARE, 1, device="cuda:99"), "is absent"),
        (lambda: solve_landscape(np.negative, SQUARE, 1, device="gpu"), "device must be"),
        (lambda: solve_landscapes([np.negative] * 2, SQUARE, [1, 2, 3]), "common length"),
        (lambda: solve_landscapes(np.negative, [SQUARE, Grid(SQUARE.bounds, 9)], 1), "same cells"),
        (lambda: solve_landscapes(np.negative, Grid(SQUARE.bounds, 2048), [1] * 1000), "limit of 268,435,456"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_lists_arrays_and_tensors_are_alike():
    grid = Grid(torch.tensor([[-1, 1], [-1, 1]]), np.array([8.0, 8.0]))
    assert grid == SQUARE
    land = solve_landscape(lambda p: -torch.tensor(p, requires_grad=True), grid, torch.tensor(0.5))
    np.testing.assert_array_equal(land.potential, solve_landscape(np.negative, SQUARE, 0.5).potential)


def test_axis_i_is_coordinate_i():
    assert Grid([(0, 2), (10, 13)], (2, 3)).points[1, 2].tolist() == [1.5, 12.5]
    assert Grid((0, 1), 2).points.tolist() == [[0.25], [0.75]]
    assert Grid([(0, 1)] * 2, 2048).cells == (2048, 2048)
