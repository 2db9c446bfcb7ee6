"""The compiled elimination against the plain one, on grids large enough for panels, strips and BLAS."""

import subprocess
import sys
from fractions import Fraction
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

from rlbias_core import landscape
from rlbias_core.landscape import Grid, _compiled_elimination, _wide, chains

pytestmark = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
first_passage = partial(landscape.first_passage, tolerance=None)
solve_landscape = partial(landscape.solve_landscape, tolerance=None)


def compiled_and_plain(work):
    with patch.object(chains, "log_solutions", side_effect=AssertionError("The fast path did not run.")):
        fast = work()
    with patch.object(chains, "COMPILE_AFTER", np.inf):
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
        wide[rng.random(shape) < 0.05] = wide[:, 3] = _wide.ZERO
        return wide

    total, columns, rows = drifting(70, 9), drifting(4, 70), drifting(4, 9)
    rational = np.vectorize(exactly)
    expected = rational(total) + rational(columns).T @ rational(rows)
    assert expected.size * len(rows) > _wide.SMALL
    _wide.add_product(total, columns.T.copy(), rows)
    assert (abs(rational(total) - expected) <= expected / 10**15).all()


@pytest.mark.parametrize(("sigma", "attempts"), [(1, [False]), (1e-3, [False, True]), (1e-4, [True])])
def test_floats_are_tried_unless_that_is_hopeless(sigma, attempts):
    with patch.object(_compiled_elimination, "log_solutions", wraps=_compiled_elimination.log_solutions) as solver:
        land = solve_landscape(lambda x: -x, Grid([(-1, 1)] * 2, 41), sigma)
    assert [
        call.kwargs["in_logarithms"] for call in solver.call_args_list
    ] == 2 * attempts  # the second checks the error
    assert_allclose(land.potential, np.square(land.grid.points).sum(-1) / (2 * sigma), atol=1e-9)


def test_after_ctrl_c_the_work_stops(spy):
    with (
        patch.object(_compiled_elimination, "interruptibly", side_effect=KeyboardInterrupt) as call,
        pytest.raises(KeyboardInterrupt),
    ):
        solve_landscape(np.negative, Grid([(-1, 1)] * 2, 20), 1)
    calls = [spy(_compiled_elimination, name) for name in ("_eliminate_all", "_recover")]
    work, *arguments = call.call_args.args
    work(*arguments)
    assert calls == [[], []]


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 10])
@pytest.mark.parametrize("threads", [2, 3, 16])
def test_threads_change_no_digit_and_no_setting(seed, threads, monkeypatch):
    force, grid, sigma = random_problem(seed)
    targets = [np.linalg.norm(grid.points - centre, axis=-1) < 0.4 for centre in (1, 3)]

    def results():
        return [solve_landscape(force, grid, sigma).potential, first_passage(force, grid, sigma, targets).log_time]

    expected = results()
    settings = threadpool_info()
    monkeypatch.setattr(_compiled_elimination, "AT_ONCE", 5)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    np.testing.assert_array_equal(results(), expected)
    assert threadpool_info() == settings


@pytest.mark.parametrize("periodic", [(False, False), (True, False), (False, True), (True, True)])
def test_every_small_or_thin_grid_agrees(periodic):
    rng = np.random.default_rng(0)
    sizes = [(x, y) for x in range(2, 12) for y in range(1, 12)] + [(3000, 1), (2, 900), (700, 3), (5, 400)]
    for cells in sizes:
        grid = Grid([(0, 1)] * 2, cells, periodic) if cells[1] > 1 else Grid([(0, 1)], cells[0], periodic[0])
        force = rng.normal(size=grid.points.shape)
        fast, plain = compiled_and_plain(partial(solve_landscape, lambda _, force=force: force, grid, 0.3))
        assert_allclose(fast.potential, plain.potential, rtol=0, atol=1e-11, err_msg=str(cells))


def test_with_numba_turned_off_torch_solves(monkeypatch, spy):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    calls = spy(chains, "log_solutions")
    solve_landscape(*random_problem(0))
    assert len(calls) == 2


FIRST_LANDSCAPES = """
import sys
from rlbias_core.landscape import Grid, solve_landscape

for sigma, cells in ((0.1, 100), (1e-4, 40), (0.1, 600)):
    solve_landscape(lambda x: -x, Grid([(-1, 1)] * 2, cells), sigma, tolerance=None, device="cpu")
    print("numba" in sys.modules)
"""


def test_a_process_compiles_only_once_there_is_much_to_solve():
    printed = subprocess.check_output([sys.executable, "-c", FIRST_LANDSCAPES], encoding="utf-8")
    assert printed.split() == ["False", "False", "True"]
