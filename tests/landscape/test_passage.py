"""Passage times and noise that varies, against closed forms, a dense elimination and simulation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.integrate import cumulative_trapezoid, quad

from rlbias_core.landscape import (
    Grid,
    elimination,
    first_passage,
    generator,
    solve_landscape,
    solve_landscapes,
)

coarse = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
LINE = Grid([(-2, 2)], 400)
X = LINE.points[..., 0]


def wells(x):
    return x - x**3


def height(x):
    return x**4 / 4 - x**2 / 2


def test_the_double_wells_time_converges_to_its_quadrature_at_second_order():
    errors = []
    for cells in (200, 400, 800):
        grid = Grid([(-2, 2)], cells)
        x = grid.points[..., 0]
        start = grid.cell_of([-0.999])

        def behind(y):
            return quad(lambda z: np.exp((height(y) - height(z)) / 0.1), -2, y)[0] / 0.1

        exact = quad(behind, x[start], x[x > 1][0])[0]
        errors.append(first_passage(wells, grid, 0.1, [x > 1], tolerance=None).log_time[start] - np.log(exact))
    assert abs(errors[-1]) < 1e-4
    assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), 2, atol=0.05)


@pytest.mark.parametrize("sigma", [1e-2, 1e-3, 2.5e-4])
def test_kramers_law_and_its_first_correction_up_to_a_time_of_e_to_the_1000(sigma):
    grid = Grid([(-1.3, 1.3)], 100_000)
    log_time = first_passage(wells, grid, sigma, [grid.points > 1]).log_time[grid.cell_of([-1])]
    kramers = np.log(2 * np.pi / np.sqrt(2)) + 0.25 / sigma
    assert (log_time - kramers) / sigma == pytest.approx(1.5, rel=0.1)  # Laplace's method gives 3/4 from each extremum


def test_kramers_law_in_two_dimensions_past_the_range_of_a_float():
    grid = Grid([(-1.2, 1.2), (-0.1, 0.1)], (3000, 40))
    sigma = 2.5e-4
    passage = first_passage(
        lambda p: np.stack([wells(p[..., 0]), -p[..., 1]], -1), grid, sigma, grid.points[..., 0] > 1, starts=[-1, 0]
    )
    assert passage.log_time[grid.cell_of([-1, 0])] == pytest.approx(1000 + np.log(np.pi * np.sqrt(2)), abs=0.01)


@pytest.mark.parametrize("slope", [0.5, 100, 600])
@coarse
def test_the_gamblers_ruin_keeps_every_digit_of_a_tiny_probability(slope):
    grid = Grid([(0, 1)], 301)
    x = grid.points[..., 0]
    passage = first_passage(lambda p: np.full_like(p, -slope), grid, 1, [x == x[0], x == x[-1]], tolerance=None)
    exact = np.expm1(slope * (x - x[0])) / np.expm1(slope * (x[-1] - x[0]))
    assert_allclose(passage.chances[:, 1], exact, rtol=1e-10)
    assert passage.log_time[[0, -1]].tolist() == [-np.inf, -np.inf]


def test_a_density_under_varying_noise_is_itos():
    grid = Grid([(-6, 6)], 2000)
    x = grid.points[..., 0]
    land = solve_landscape(np.negative, grid, 0.25, diffusion=lambda p: 1 + p**2)
    exact = 3 * np.log1p(x**2)  # Stratonovich's reading would give 2.5
    assert_allclose(land.potential, exact - exact.min(), atol=1e-4)
    assert abs(land.flux).max() < 1e-10
    assert land.peclet == pytest.approx(0.5 * 0.006 / 0.25, rel=1e-4)


def test_each_axis_has_its_own_noise():
    grid = Grid([(-3, 3), (-3, 3)], (61, 81))
    plain, shaped = solve_landscapes(np.negative, grid, 0.1, diffusion=[None, lambda p: np.ones_like(p) * [0.5, 2]])
    for land, expected in ((plain, [0.1, 0.1]), (shaped, [0.05, 0.2])):
        assert_allclose(np.tensordot(land.density, grid.points**2) * grid.cell_volume, expected, rtol=1e-7)


def test_on_a_ring_the_flux_times_the_density_is_one_current():
    grid = Grid([(0, 2 * np.pi)], 2000, periodic=True)
    land = solve_landscape(np.ones_like, grid, 0.5, diffusion=lambda p: 2 + np.sin(p))
    assert_allclose(land.flux[:, 0] * land.density, 1 / (2 * np.pi), rtol=1e-4)  # the mean speed is F = 1


def test_a_time_under_varying_noise_matches_its_quadrature():
    fine = np.linspace(-2, 1, 200_001)
    noise = 0.1 * (1 + fine**2)
    climb = -cumulative_trapezoid(wells(fine) / noise, fine, initial=0)
    slope = np.exp(climb) * cumulative_trapezoid(np.exp(-climb) / noise, fine, initial=0)
    passed = cumulative_trapezoid(slope, fine, initial=0)
    passage = first_passage(wells, LINE, 0.1, [X > 1], diffusion=lambda p: 1 + p**2, tolerance=1e-3)
    assert_allclose(np.exp(passage.log_time[X < 1]), np.interp(X[X < 1], fine, passed[-1] - passed), rtol=1e-3)


def test_times_and_probabilities_match_a_simulation_of_a_rotating_force():
    def force(p):
        return p @ np.array([[-1, 1.5], [-1.5, -0.5]])

    def shape(p):
        return 1 + 0.5 * np.sin(2 * p[..., ::-1])

    grid = Grid([(-1.005, 1.005), (-3, 3)], (201, 151))  # the end cells' centres are at ±1
    x = grid.points[..., 0]
    passage = first_passage(force, grid, 0.6, [x < -0.999, x > 0.999], diffusion=shape, tolerance=None)
    start = grid.cell_of([0.3, 0.8])

    rng = np.random.default_rng(0)
    dt, runs = 1e-3, 10_000
    points = np.tile(grid.points[start], (runs, 1))
    times, sides = [], []
    for step in range(1, 10**6):
        spread = np.sqrt(2 * 0.6 * shape(points) * dt)
        points = points + force(points) * dt + spread * rng.normal(size=points.shape)
        done = np.abs(points[:, 0]) > 1 - 0.5826 * spread[:, 0]  # Siegmund's allowance for crossings between steps
        times += [step * dt] * done.sum()
        sides += list(points[done, 0] > 0)
        points = points[~done]
        if not len(points):
            break
    for predicted, seen in ((np.exp(passage.log_time[start]), times), (passage.chances[start][1], sides)):
        assert predicted == pytest.approx(np.mean(seen), abs=3 * np.std(seen) / np.sqrt(runs))


def oracle(values, shape, grid, sigma, targets):
    """Eliminate one cell at a time, in logarithms. The columns are the cells, the targets and the clock."""
    n = values[..., 0].size
    w = np.full((n, n + len(targets) + 1), -np.inf)
    for i, cell in enumerate(np.ndindex(grid.cells)):
        if targets[:, *cell].any():
            w[i, n + targets[:, *cell].argmax()] = 0
            continue
        w[i, -1] = 0
        for axis, h in enumerate(grid.spacing):
            for step in (-1, 1):
                other = list(cell)
                other[axis] = (cell[axis] + step) % grid.cells[axis]
                if grid.periodic[axis] or other[axis] == cell[axis] + step:
                    mean = np.mean([values[*each, axis] / (sigma * shape[*each, axis]) for each in (cell, other)])
                    j = np.ravel_multi_index(other, grid.cells)
                    w[i, j] = np.logaddexp(w[i, j], np.log(sigma * shape[*cell, axis] / h**2) + step * h * mean / 2)
    for k in range(n):
        w[k, k] = -np.inf
        row = w[k] - np.logaddexp.reduce(w[k, :-1])
        w = np.logaddexp(w, w[:, [k]] + row)
        w[:, k] = -np.inf
        w[k] = row
    return w[:, -1].reshape(grid.cells), np.exp(w[:, n:-1]).reshape(*grid.cells, -1)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    d = 1 if seed % 4 == 0 else 2
    grid = Grid([(0, rng.uniform(1, 3)) for _ in range(d)], rng.integers(3, 13, d), rng.random(d) < 0.4)
    count = rng.integers(1, 4)
    labels = np.where(rng.random(grid.cells) < rng.choice([0, 0.2]), rng.integers(count, size=grid.cells), -1)
    labels.flat[rng.choice(labels.size, count, replace=False)] = range(count)
    targets = np.array([labels == label for label in range(count)])
    values, log_shape = rng.normal(size=(2, *grid.cells, d))
    return values, np.exp(log_shape), grid, 10 ** rng.uniform(-4.5, 0), targets


@coarse
@pytest.mark.parametrize("seed", range(80))
def test_random_problems_match_the_oracle(seed, route, monkeypatch):
    if seed % 2:  # take the path of large grids
        monkeypatch.setattr(elimination, "DIRECT_SIZE", 2)
    values, shape, grid, sigma, targets = random_problem(seed)
    with torch.device("meta"):  # no tensor may stray to the default device
        passage = first_passage(
            lambda _: values, grid, sigma, targets, diffusion=lambda _: shape, tolerance=None, device="cpu"
        )
    log_time, chances = oracle(values, shape, grid, sigma, targets)
    assert_allclose(passage.log_time, log_time, rtol=1e-12, atol=1e-9)
    assert_allclose(passage.chances, chances, rtol=1e-8, atol=1e-300)


@coarse
@pytest.mark.parametrize("seed", range(6))
def test_the_time_solves_the_generators_backward_equation(seed):
    values, shape, grid, _, targets = random_problem(seed)
    problem = (lambda _: values, grid, 1.0)
    time = np.exp(first_passage(*problem, targets, diffusion=lambda _: shape, tolerance=None).log_time).ravel()
    assert_allclose((time @ generator(*problem, diffusion=lambda _: shape))[time > 0], -1, rtol=1e-6)


def test_targets_as_users_write_them_are_alike():
    expected = first_passage(wells, LINE, 0.1, [X > 1]).log_time
    for targets in (X > 1, LINE.points > 1, [LINE.points > 1], (1.0 * (X > 1),), [torch.tensor(X) > 1]):
        np.testing.assert_array_equal(first_passage(wells, LINE, 0.1, targets).log_time, expected)


def test_a_target_that_fills_the_box_is_reached_at_once():
    passage = first_passage(wells, LINE, 0.1, [X < 0, X > 0])
    assert np.isneginf(passage.log_time).all()
    assert (passage.chances[:, 1] == (X > 0)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": []}, "targets is empty"),
        ({"targets": [X > 1, X > 9]}, r"targets\[1\] is empty"),
        ({"targets": [X < -1, X > 1, X > 1.5]}, r"targets\[1\] and targets\[2\] overlap, as at \[1.505\]"),
        ({"targets": [[3, 4]]}, r"each of shape \(400,\)"),
        ({"targets": [X > 1, [True]]}, "targets is ragged"),
        ({"targets": [X]}, "True or False"),
        (
            {"targets": [lambda p: p > 1]},
            "targets must hold real numbers, but holds function. It must be a list of masks",
        ),
        (
            {"diffusion": lambda p: p},
            r"diffusion must be positive everywhere, but is -1.995 along axis 0 at \[-1.995\]",
        ),
        ({"diffusion": np.zeros_like}, "diffusion must be positive"),
        ({"diffusion": lambda p: p * np.nan}, "diffusion must be finite"),
        ({"diffusion": lambda p: 1.0}, r"diffusion must return.*\(400, 1\)"),
        ({"diffusion": 2.0}, "diffusion must be a function"),
        ({"sigma": 1e-320}, "Raise sigma"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ValueError, match=message):
        first_passage(wells, LINE, **{"sigma": 0.1, "targets": [X > 1]} | options)


def test_a_points_cell():
    assert Grid([(0, 1)], 10).cell_of(np.arange(11)[:, None] / 10)[0].tolist() == [*range(10), 9]
    grid = Grid([(0, 2), (10, 13)], (2, 3), periodic=(False, True))
    assert grid.cell_of([2, 9.5]) == (1, 2)
    np.testing.assert_array_equal(grid.points[grid.cell_of(grid.points)], grid.points)
    with pytest.raises(ValueError, match=r"lie in the box.*\[2.5, 11.0\]"):
        grid.cell_of([[1, 11], [2.5, 11]])
    with pytest.raises(ValueError, match="axis of length 2"):
        grid.cell_of([1, 2, 3])


@coarse
@pytest.mark.parametrize("seed", range(1, 8))
def test_probabilities_add_up_even_where_their_logarithms_have_no_digits_left(seed, route):
    values, _, grid, _, targets = random_problem(seed)
    assert_allclose(first_passage(lambda _: values, grid, 1e-70, targets, tolerance=None).chances.sum(-1), 1)
