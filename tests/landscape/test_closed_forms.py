import numpy as np
import pytest
from numpy.testing import assert_allclose

from rlbias_core.landscape import Grid, LandscapeWarning, solve_landscape
from rlbias_core.mdp import Transitions
from rlbias_core.problems import four_states
from rlbias_core.value import linear_force


def swirl(points):
    return points @ np.array([[-1, 2], [-2, -1]])


@pytest.mark.parametrize("seed", range(3))
def test_on_a_reversible_chain_the_landscape_of_td_is_its_dirichlet_loss(seed):
    """Ollivier (2018). Symmetric flows between the states make a chain reversible."""
    rng = np.random.default_rng(seed)
    flows = rng.random((5, 5))
    flows = (flows + flows.T) / (2 * flows.sum())
    d, features, rewards = flows.sum(1), rng.normal(size=(5, 2)), rng.normal(size=5)
    s, after = np.nonzero(flows)
    batch = Transitions(features[s], 0 * s, rewards[s], features[after], s < 0, weights=flows.ravel())
    land = solve_landscape(linear_force(batch, 0.9), Grid([(-9, 9), (-9, 9)], 60), 0.5)
    e = land.grid.points @ features.T - np.linalg.solve(np.eye(5) - 0.9 * flows / d[:, None], rewards)
    loss = 0.1 * e**2 @ d + 0.45 * (e[..., s] - e[..., after]) ** 2 @ flows.ravel()
    assert_allclose(land.potential, (loss - loss.min()) / 0.5, atol=1e-8)
    assert np.abs(land.flux).max() < 1e-8


def test_rotating_gaussian_converges_at_second_order():
    errors = []
    for cells in (109, 217, 433):
        land = solve_landscape(swirl, Grid([(-4, 4), (-4, 4)], cells), 0.2, tolerance=None)
        x, y = np.moveaxis(land.grid.points, -1, 0)
        inside = x**2 + y**2 < 1
        flux = np.stack([-2 * y, 2 * x], -1)
        errors.append([abs(land.potential - (x**2 + y**2) / 0.4)[inside].max(), abs(land.flux - flux)[inside].max()])
    assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), 2, atol=0.08)
    assert max(errors[-1]) < 3e-4


@pytest.mark.parametrize("sigma", [0.005, 1e-4])
@pytest.mark.parametrize("cells", [400, 401, (400, 7)])
def test_two_wells_share_the_mass_across_any_barrier(sigma, cells):
    grid = Grid([(-2, 2)] * np.size(cells), cells)
    land = solve_landscape(lambda p: (p - p**3) * [1, 0][: p.shape[-1]], grid, sigma)
    assert land.density[:200].sum() * grid.cell_volume == pytest.approx(0.5, abs=1e-9)
    assert_allclose(land.potential[200], 0.25 / sigma, rtol=1e-3)


def test_variances_on_unequal_cell_counts():
    grid = Grid([(-3, 3), (-1.5, 1.5)], (61, 41))
    land = solve_landscape(lambda p: p * [-1, -4], grid, 0.1)
    variances = np.einsum("ij,ijk->k", land.density, grid.points**2) * grid.cell_volume
    assert_allclose(variances, [0.1, 0.025], rtol=1e-9)


def test_a_linear_gradient_force_has_no_flux():
    hessian = np.array([[2, 0.7], [0.7, 1]])
    land = solve_landscape(lambda p: -p @ hessian, Grid([(-2, 3), (-2, 2)], (37, 50)), 0.1)
    assert abs(land.flux).max() < 1e-12
    assert_allclose(land.gradient, land.force, atol=1e-12)


def test_a_ring_is_uniform_and_carries_a_current():
    land = solve_landscape(lambda p: np.full_like(p, 0.7), Grid([(0, 4)], 50, periodic=True), 0.1)
    assert_allclose(land.density, 0.25, rtol=1e-13)
    assert_allclose(land.flux, 0.7, rtol=1e-12)
    assert land.wall_mass == 0


@pytest.mark.parametrize("cells", [7, 30, 100])
def test_wall_mass_is_the_outer_twentieth_of_each_walled_axis(cells):
    for periodic, expected in ((False, 0.19), ((True, False), 0.1)):
        land = solve_landscape(np.zeros_like, Grid([(0, 1), (0, 2)], cells, periodic), 1.0)
        assert (land.wall_mass, land.held_mass) == pytest.approx((expected, 0))


# U at three cells, from an independent elimination in 80-bit arithmetic.
@pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
@pytest.mark.parametrize(
    ("figure", "power", "expected"),
    [
        (4, 8, [4.4941305102614875, 60.17716140391134, 23.312953874307976]),
        (4, 10, [25.484373994871277, 226.12616189478967, 93.37777083337764]),
        (4, 12, [109.85695729125317, 888.309483691497, 394.79215228612685]),
        (4, 14, [445.41304476068836, 3550.7325053432396, 1652.1812084890928]),
        (5, 8, [8.777607644075218, 16.970708746940854, 4.954415273754969]),
        (11, 8, [11.261851625605429, 74.79626454175718, 30.302639311201297]),
    ],
)
def test_yin_et_als_landscapes(figure, power, expected):
    batch = four_states.batch(*four_states.FIGURES[figure])
    land = solve_landscape(linear_force(batch, 0.9), four_states.box(batch), 2.0**-power, tolerance=None)
    assert_allclose(land.potential[[0, 99, 20], [0, 0, 80]], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("states", "wall_mass"), [((1, 1), 0.152), ((2, 2), 0.197)])
def test_a_basin_near_a_wall_is_no_cause_for_a_warning(states, wall_mass):
    batch = four_states.batch(*states)
    land = solve_landscape(linear_force(batch, 0.9), four_states.box(batch), 2.0**-8)
    assert land.wall_mass == pytest.approx(wall_mass, abs=1e-3)


def test_warnings_say_what_to_change_and_point_at_the_caller():
    with pytest.warns(LandscapeWarning, match="held by a wall.*Widen the bounds") as caught:
        solve_landscape(np.ones_like, Grid([(0, 1)], 100), 0.05)
    assert caught[0].filename == __file__
