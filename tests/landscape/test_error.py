"""The estimate of the error, and refinement, against closed forms in which the force circulates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import cumulative_trapezoid, quad
from scipy.special import logsumexp

from rlbias_core.landscape import Grid, LandscapeWarning, first_passage, refinement, solve_landscape, solve_landscapes
from rlbias_core.landscape import passage as passage_module

walls_allowed = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
TURN = np.array([[0, 1], [-1, 0]])
PROBLEMS = 25  # of each kind


def driven_ring(rng):
    """A steady current makes ρ(x) ∝ ∫ exp(−(W(x + s) − W(x)) / σ) ds over one turn, where W′ = F."""
    bump, sigma = rng.uniform(0.3, 1.3), 10 ** rng.uniform(-2, -0.5)
    grid = Grid([(0, 2 * np.pi)], rng.integers(30, 200), periodic=True)
    x, s = grid.points, (np.arange(8000) + 0.5) * 2 * np.pi / 8000
    exact = -logsumexp(-(s - bump * (np.cos(x + s) - np.cos(x))) / sigma, 1)
    return (lambda x: 1 + bump * np.sin(x), grid, sigma), exact


def stirred_torus(rng):
    """Motion along the contours of V leaves U = V / σ."""
    depths, spin, sigma = rng.uniform(0.5, 1, 3), rng.uniform(0.5, 4), 10 ** rng.uniform(-0.7, 0)
    waves = np.array([[1, 0], [0, 1], [1, 1]])
    grid = Grid([(0, 2 * np.pi)] * 2, rng.integers(16, 50, 2), periodic=True)

    def force(points):
        downhill = (depths * np.sin(points @ waves.T)) @ waves
        return downhill + spin * downhill @ TURN

    return (force, grid, sigma), np.cos(grid.points @ waves.T) @ depths / sigma


def error_of_landscape(land, exact):
    exact = exact - exact.min()
    mass = np.exp(-exact) / np.exp(-exact).sum()
    misplaced = np.abs(land.density * land.grid.cell_volume - mass).sum() / 2
    return max(misplaced, (np.abs(land.potential - exact) / (2 + 4 * exact)).max())


def washboard(rng):
    """Wells on a slope, by quadrature from the wall to the target's face."""
    slope, bump, sigma = rng.uniform(-0.3, 1), rng.uniform(0, 1), 10 ** rng.uniform(-2, -1)
    grid = Grid([(0, 2)], rng.integers(30, 200))
    target = grid.points[..., 0] > 1.7
    x = np.linspace(0, (~target).sum() * grid.spacing[0], 40_001)
    climb = -(slope * x - bump * np.cos(6 * x) / 6) / sigma
    steepness = np.exp(climb) * cumulative_trapezoid(np.exp(-climb), x, initial=0) / sigma
    time = cumulative_trapezoid(steepness[::-1], dx=x[1], initial=0)[::-1]
    exact = np.interp(grid.axes[0], x, time)
    return (lambda x: slope + bump * np.sin(6 * x), grid, sigma, [target]), exact


def stirred_square(rng):
    """Free diffusion out of a square has a series for T. Motion along the contours of T leaves it as it is."""
    spin, sigma, inner = rng.uniform(1, 10), 10 ** rng.uniform(-1.3, -0.5), rng.integers(16, 40)
    grid = Grid([(-1 - 4 / inner, 1 + 4 / inner)] * 2, inner + 4)
    k = (np.arange(40) + 0.5) * np.pi
    weights = 2 * (-1) ** np.arange(40) / k**3 / np.cosh(k)

    def phases(points):
        return np.multiply.outer(points[:, 0, 0].clip(-1, 1), k), np.multiply.outer(points[0, :, 1].clip(-1, 1), k)

    def force(points):
        x, y = phases(points)
        along_x = (weights * k * np.sin(x)) @ np.cosh(y).T - x[:, :1] / k[0]
        along_y = -(weights * k * np.cos(x)) @ np.sinh(y).T
        return spin * np.stack([along_x, along_y], -1) @ TURN

    x, y = phases(grid.points)
    exact = ((1 - (x[:, :1] / k[0]) ** 2) / 2 - (weights * np.cos(x)) @ np.cosh(y).T) / sigma
    return (force, grid, sigma, [np.abs(grid.points).max(-1) > 1]), exact


def error_of_passage(passage, exact):
    moving = np.isfinite(passage.log_time)
    return np.abs(passage.log_time[moving] - np.log(exact[moving])).max()


KINDS = {
    "ring": (driven_ring, solve_landscape, error_of_landscape, 0.02),
    "torus": (stirred_torus, solve_landscape, error_of_landscape, 0.02),
    "washboard": (washboard, first_passage, error_of_passage, 0.1),
    "square": (stirred_square, first_passage, error_of_passage, 0.1),
}


def estimated_and_true(kind, **options):
    make, solve, measure, _ = KINDS[kind]
    pairs = []
    for seed in range(PROBLEMS):
        problem, exact = make(np.random.default_rng(seed))
        result = solve(*problem, **options)
        pairs.append((result.error, measure(result, exact)))
    return np.transpose(pairs)


@walls_allowed
@pytest.mark.parametrize(("kind", "bounded"), [("ring", 25), ("torus", 25), ("washboard", 24), ("square", 25)])
def test_by_default_the_true_error_is_within_the_tolerance_and_nearly_always_within_the_estimate(kind, bounded):
    estimated, true = estimated_and_true(kind)
    assert max(estimated.max(), true.max()) <= KINDS[kind][-1]
    assert (true <= estimated).sum() == bounded and (true < 1.1 * estimated).all()
    assert 2.5 < np.median(estimated / true) < 3.5


@walls_allowed
@pytest.mark.parametrize("kind", KINDS)
def test_with_no_refinement_the_estimate_flags_every_result_that_is_past_the_tolerance(kind):
    estimated, true = estimated_and_true(kind, tolerance=None)
    wrong = true > KINDS[kind][-1]
    assert wrong.any() and (estimated[wrong] > KINDS[kind][-1]).all()


def test_a_limit_cycle_gets_its_mass_right():
    grid, sigma = Grid([(-1.5, 1.5)] * 2, 50), 0.04
    exact = (np.square(grid.points).sum(-1) - 1) ** 2 / (4 * sigma)
    mass = np.exp(-exact) / np.exp(-exact).sum()

    def misplaced(**options):
        force = lambda x: x * (1 - np.square(x).sum(-1, keepdims=True)) + 4 * x @ TURN  # noqa: E731
        return np.abs(solve_landscape(force, grid, sigma, **options).density * grid.cell_volume - mass).sum() / 2

    assert misplaced(tolerance=None) > 0.1 and misplaced() < 0.01


def test_a_refined_landscape_is_on_the_callers_cells_and_carries_one_current():
    grid = Grid([(0, 2 * np.pi)], 57, periodic=True)
    land = solve_landscape(lambda x: 1 + 0.8 * np.sin(x), grid, 0.01, tolerance=1e-3)
    assert land.grid == grid and land.error <= 1e-3 and land.potential.min() == 0
    assert_allclose(np.log(land.density.max() / land.density), land.potential, atol=1e-12)
    assert_array_equal(land.force, 1 + 0.8 * np.sin(grid.points))
    assert_allclose(land.gradient + land.flux, land.force)
    assert_allclose(land.flux[:, 0] * land.density, 0.6 / (2 * np.pi), rtol=0.01)  # the mean speed is √(1 − 0.8²)


def test_cells_that_are_fine_enough_give_the_plain_result():
    problem = (lambda x: x - x**3, Grid([(-2, 2)], 200), 0.1)
    assert_array_equal(solve_landscape(*problem).potential, solve_landscape(*problem, tolerance=None).potential)


def test_each_landscape_of_a_batch_is_refined_as_it_would_be_alone():
    problem = (lambda x: 1 + 0.8 * np.sin(x), Grid([(0, 2 * np.pi)], 80, periodic=True))
    sigmas = [0.01, 1, 0.03, 0.01]
    for land, sigma in zip(solve_landscapes(*problem, sigmas), sigmas, strict=True):
        assert_array_equal(land.potential, solve_landscape(*problem, sigma).potential)


@pytest.mark.parametrize("cells", [40, 41, 57])
def test_wells_that_are_narrower_than_a_cell_still_share_the_mass(cells):
    grid = Grid([(-2, 2.3)], cells)
    land = solve_landscape(lambda x: x - x**3, grid, 1e-4)
    assert land.density[grid.axes[0] < 0].sum() * grid.cell_volume == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("cells", [100, 101])
def test_a_dip_in_the_noise_that_is_narrower_than_a_cell_gets_its_mass(cells):
    grid = Grid([(-2, 2)], cells)
    land = solve_landscape(np.zeros_like, grid, 1, diffusion=lambda x: x**2 + 1e-6)
    exact = np.diff(np.arctan(1000 * np.linspace(-2, 2, cells + 1)))  # ρ ∝ 1/D
    assert np.abs(land.density * grid.cell_volume - exact / exact.sum()).sum() / 2 < 0.02


def test_a_targets_edge_is_on_its_faces():
    grid = Grid([(0, 1)], 10)
    x = grid.points[..., 0]
    passage = first_passage(np.zeros_like, grid, 0.5, [x < 0.2, x > 0.9], tolerance=1e-3)
    moving = (x > 0.2) & (x < 0.9)
    assert_allclose(np.exp(passage.log_time), moving * (x - 0.2) * (0.9 - x), rtol=1e-3)
    assert_allclose(passage.chances[:, 1], ((x - 0.2) / 0.7).clip(0, 1), atol=1e-9)


def test_a_climb_into_a_target_and_a_slide_into_one():
    grid = Grid([(-2, 2)], 100)
    x, start = grid.points[..., 0], grid.cell_of([0.001])
    climb = quad(lambda y: quad(lambda z: np.exp((y * y - z * z) / 0.04), -2, y)[0] / 0.02, x[start], 1)[0]
    assert np.exp(first_passage(np.negative, grid, 0.02, [x > 1]).log_time[start]) == pytest.approx(climb, rel=0.05)
    slide = first_passage(np.ones_like, grid, 1e-4, [x > 1])
    assert_allclose(np.exp(slide.log_time[x < 1]), 1 - x[x < 1], rtol=0.05)


@pytest.mark.parametrize("edge", [0.9, 0.9 + 1e-5])  # on a face of the wider cells, and inside one
def test_a_large_grid_that_is_fine_enough_is_not_split(edge, monkeypatch):
    grid = Grid([(-1, 1)], 200_000)
    factors, pair = [], refinement.Diffusion.pair
    monkeypatch.setattr(refinement.Diffusion, "pair", lambda self, factor: factors.append(factor) or pair(self, factor))
    assert first_passage(np.negative, grid, 1e-4, [grid.points > edge]).error < 0.1 and factors == [1]


def test_what_is_out_of_reach_is_refused_early_with_the_cells_that_it_needs():
    calls = []

    def spiral(x):
        calls.append(x.shape[0])
        return -x + 30 * x @ TURN

    grid = Grid([(-1.1, 1.1)] * 2, 100)
    with pytest.raises(ValueError, match=r"tolerance=0.1 would take about [\d,]+ × [\d,]+.*limit of 4,194,304 cells"):
        first_passage(spiral, grid, 0.001, [np.linalg.norm(grid.points, axis=-1) > 1])
    assert max(calls) <= 800


def test_starts_that_stay_in_doubt_hold_nan_and_the_rest_are_right(monkeypatch):
    """The slide on the right needs more cells than the limit allows, and the slow one on the left does not."""
    monkeypatch.setattr(passage_module, "MAX_CELLS", 1600)
    grid = Grid([(-3, 1)], 200)
    x = grid.points[..., 0]
    problem = (lambda x: np.where(x < 0, 0.01, -10.0), grid, 0.001, [np.abs(x) < 0.1])
    with pytest.warns(LandscapeWarning, match="22% of the cells hold NaN.*past the limit of 1,600"):
        unnamed = first_passage(*problem)
    for passage in (unnamed, first_passage(*problem, starts=[[-2], [-1]])):
        assert np.isnan(passage.log_time[x > 0.1]).all() and np.isnan(passage.chances[x > 0.1]).all()
        assert np.exp(passage.log_time[grid.cell_of([-1.09])]) == pytest.approx(99, rel=0.02) and passage.error < 0.1
    with pytest.raises(ValueError, match="past the limit"):
        first_passage(*problem, starts=[0.5])


@pytest.mark.parametrize("sigma", [1e-4, 1e-7])
def test_cells_so_wide_that_halving_them_changes_nothing_are_not_taken_for_exact(sigma):
    grid = Grid([(-1, 1)] * 2, 40)
    exact = np.square(grid.points).sum(-1) / (2 * sigma)
    assert error_of_landscape(solve_landscape(np.negative, grid, sigma), exact) < 1e-6  # a gradient's U is exact
    finer = Grid(grid.bounds, 160)
    assert solve_landscape(lambda x: -x + 2 * x @ TURN, finer, sigma, tolerance=None).error > 0.1
    with pytest.raises(ValueError, match="past the limit"):
        solve_landscape(lambda x: -x + 2 * x @ TURN, grid, sigma)


def test_a_force_that_is_known_only_at_the_centres_needs_no_tolerance():
    grid = Grid([(-1, 1)], 50)
    table = -grid.points
    with pytest.raises(ValueError, match="pass tolerance=None"):
        solve_landscape(lambda _: table, grid, 0.1)
    assert solve_landscape(lambda _: table, grid, 0.1, tolerance=None).error < 0.02


@pytest.mark.parametrize("tolerance", [0, -1, np.nan, "fine"])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(ValueError, match="tolerance must"):
        solve_landscape(np.negative, Grid([(-1, 1)], 50), 0.1, tolerance=tolerance)


def test_a_time_that_a_wall_sets_gets_a_warning_and_one_that_a_well_sets_does_not():
    grid = Grid([(-2, 2)], 100)
    target = grid.points > 1
    with pytest.warns(LandscapeWarning, match="time is held by a wall.*Widen the bounds") as caught:
        passage = first_passage(lambda x: -np.ones_like(x), grid, 0.2, target)
    assert caught[0].filename == __file__
    assert passage.held_time == pytest.approx(1 - np.exp(-1), abs=0.02)  # the strip is one length σ/F wide
    assert first_passage(np.negative, grid, 0.2, target).held_time == 0
