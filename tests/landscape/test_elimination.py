"""Seeded random fields, against dense elimination in logarithms."""

from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from rlbias_core import landscape
from rlbias_core.landscape import Grid, elimination, generator

pytestmark = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
solve_landscapes = partial(landscape.solve_landscapes, tolerance=None)
solve_landscape = partial(landscape.solve_landscape, tolerance=None)


def oracle(values, grid, sigma):
    n = values[..., 0].size
    w = np.full((n, n), -np.inf)
    for i, cell in enumerate(np.ndindex(grid.cells)):
        for axis, h in enumerate(grid.spacing):
            for step in (-1, 1):
                other = list(cell)
                other[axis] = (cell[axis] + step) % grid.cells[axis]
                if grid.periodic[axis] or other[axis] == cell[axis] + step:
                    mean = (values[cell][axis] + values[tuple(other)][axis]) / 2
                    j = np.ravel_multi_index(other, grid.cells)
                    w[i, j] = np.logaddexp(w[i, j], np.log(sigma / h**2) + step * h * mean / (2 * sigma))
    for k in range(n - 1, 0, -1):
        w[:k, k] -= np.logaddexp.reduce(w[k, :k])
        w[:k, :k] = np.logaddexp(w[:k, :k], w[:k, [k]] + w[k, :k])
    log = np.zeros(n)
    for k in range(1, n):
        log[k] = np.logaddexp.reduce(log[:k] + w[:k, k])
    return (log.max() - log).reshape(grid.cells)


def random_problem(seed):
    rng = np.random.default_rng(seed)
    d = 1 if seed % 4 == 0 else 2
    grid = Grid([(0, rng.uniform(1, 3)) for _ in range(d)], rng.integers(2, 15, d), rng.random(d) < 0.4)
    return rng.normal(size=(*grid.cells, d)), grid, 10 ** rng.uniform(-5, 0)


@pytest.mark.parametrize("seed", range(80))
def test_random_fields_match_the_oracle(seed, route, monkeypatch):
    if seed % 2:  # take the path of large grids
        monkeypatch.setattr(elimination, "DIRECT_SIZE", 2)
    values, grid, sigma = random_problem(seed)
    land = solve_landscape(lambda _: values, grid, sigma)
    assert_allclose(land.potential, oracle(values, grid, sigma), rtol=1e-12, atol=1e-9)
    assert land.potential.min() == 0
    assert land.density.sum() * grid.cell_volume == pytest.approx(1)
    assert_allclose(land.gradient + land.flux, values, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_the_density_is_the_generators_null_vector(seed):
    values, grid, _ = random_problem(seed)
    matrix = generator(lambda _: values, grid, 0.3)
    assert_allclose(matrix.sum(0), 0, atol=1e-11)
    assert_allclose(matrix @ solve_landscape(lambda _: values, grid, 0.3).density.ravel(), 0, atol=1e-10)


def test_a_batch_of_warm_and_cold_problems_equals_its_members(route):
    values, grid, _ = random_problem(1)
    sigmas = np.array([1, 1e-5, 0.1, 1e-4])
    for land, sigma in zip(solve_landscapes(lambda _: values, grid, sigmas), sigmas, strict=True):
        assert_allclose(land.potential, oracle(values, grid, sigma), rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize("sigma", [0.1, 1e-5])
def test_no_tensor_strays_from_the_device(sigma, route):
    values, grid, _ = random_problem(3)
    with torch.device("meta"), np.errstate(all="raise"):
        land = solve_landscape(lambda _: values, grid, sigma, device="cpu")
    assert_allclose(land.potential, oracle(values, grid, sigma), atol=1e-8)
