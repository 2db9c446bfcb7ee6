"""The compiled elimination against the plain one, on grids large enough for panels, strips and BLAS."""

from fractions import Fraction
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core import landscape
from rlbias_core.landscape import Grid, _compiled_elimination, chains

pytestmark = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
first_passage = partial(landscape.first_passage, tolerance=None)
solve_landscape = partial(landscape.solve_landscape, tolerance=None)


def compiled_and_plain(work):
    with patch.object(chains, "log_solutions", side_effect=AssertionError("The fast path did not run.")):
        fast = work()
    with patch.object(_compiled_elimination, "serves", return_value=False):
        return fast, work()


def random_problem(seed):
    """Return wells and whirls with some roughness, at a Péclet number of about 1, 30, 1000 or 10¹⁸."""
    rng = np.random.default_rng(seed)
    grid = Grid([(0, 2 * np.pi)] * 2, rng.integers(34, 60, 2), [seed % 3 == 0, seed % 5 < 2])
    waves = grid.points @ rng.integers(-2, 3, (2, 6)) + rng.uniform(0, 7, 6)
    values = np.sin(waves) @ rng.normal(size=(6, 2)) + 0.1 * rng.normal(size=grid.points.shape)
    return (lambda _: values), grid, [0.5, 0.02, 5e-4, 5e-19][seed % 4]


@pytest.mark.parametrize("seed", range(12))
def test_landscapes_agree(seed):
    fast, plain = compiled_and_plain(lambda: solve_landscape(*random_problem(seed)).potential)
    assert_allclose(fast, plain, rtol=0, atol=1e-13 * plain.max())


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6])
def test_passages_agree(seed):
    force, grid, sigma = random_problem(seed)
    targets = [np.linalg.norm(grid.points - centre, axis=-1) < 0.4 for centre in (1, 3, 5)]
    fast, plain = compiled_and_plain(
        lambda: first_passage(force, grid, sigma, targets, diffusion=lambda x: 2 + np.cos(x))
    )
    assert_allclose(fast.log_time, plain.log_time, rtol=1e-12, atol=1e-10)
    assert_allclose(fast.chances, plain.chances, rtol=1e-9, atol=1e-300)


def exactly(wide):
    return Fraction(wide.real) * Fraction(2) ** int(wide.imag) if wide.real else Fraction(0)


@pytest.mark.parametrize("step", [0, 40, 449, 451, 3000])
def test_a_wide_product_matches_exact_fractions(step):
    rng = np.random.default_rng(step)

    def drifting(*shape):
        wide = rng.uniform(1, 2, shape) + 1j * np.cumsum(rng.choice([-step, step], shape), 1)
        wide[rng.random(shape) < 0.05] = wide[:, 3] = _compiled_elimination.ZERO
        return wide

    total, columns, rows = drifting(70, 9), drifting(4, 70), drifting(4, 9)
    rational = np.vectorize(exactly)
    expected = rational(total) + rational(columns).T @ rational(rows)
    assert expected.size * len(rows) > _compiled_elimination.SMALL
    _compiled_elimination.add_product(total, columns, 0, rows, 9)
    assert (abs(rational(total) - expected) <= expected / 10**15).all()


@pytest.mark.parametrize(("sigma", "attempts"), [(1, [False]), (1e-3, [False, True]), (1e-4, [True])])
def test_floats_are_tried_unless_that_is_hopeless(sigma, attempts):
    with patch.object(_compiled_elimination, "log_solutions", wraps=_compiled_elimination.log_solutions) as solver:
        land = solve_landscape(lambda x: -x, Grid([(-1, 1)] * 2, 41), sigma)
    assert [
        call.kwargs["in_logarithms"] for call in solver.call_args_list
    ] == 2 * attempts  # the second checks the error
    assert_allclose(land.potential, np.square(land.grid.points).sum(-1) / (2 * sigma), atol=1e-9)


def test_after_ctrl_c_the_kernel_stops():
    with (
        patch.object(_compiled_elimination, "interruptibly", side_effect=KeyboardInterrupt) as call,
        pytest.raises(KeyboardInterrupt),
    ):
        solve_landscape(np.negative, Grid([(-1, 1)] * 2, 20), 1)
    kernel, *arguments = call.call_args.args
    assert not kernel(*arguments).any()
