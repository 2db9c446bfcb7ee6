import numpy as np
import pytest

from rlbias_core.value.eigenvalues import KRYLOV, rightmost


@pytest.mark.parametrize("seed", range(4))
def test_finds_the_rightmost_eigenvalues_of_a_random_matrix(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.standard_normal((200, 200))
    values, vectors, _, _ = rightmost(matrix.dot, rng.standard_normal(200), 4, restarts=100)
    assert np.allclose(values.real, np.sort(np.linalg.eigvals(matrix).real)[::-1][:4], atol=1e-6)
    assert np.allclose(vectors @ matrix.T, values[:, None] * vectors, atol=1e-6)


def test_a_wider_basis_finds_the_same_with_fewer_products():
    rates = np.append([5, 4, 3.8, 3.7], -np.logspace(-2, 3.5, 2000))
    counts = []
    for width in (KRYLOV, 160):
        products = []
        values, *_ = rightmost(lambda v, seen=products: seen.append(1) or rates * v, np.ones(2004), 4, 200, width)
        assert np.allclose(values, rates[:4])
        counts.append(len(products))
    assert counts[1] < counts[0]


def test_a_spent_budget_leaves_estimates_with_their_true_errors():
    rates, products = -np.logspace(-9, 0, 3000), []
    values, vectors, errors, _ = rightmost(lambda v: products.append(1) or rates * v, np.ones(3000), 4, restarts=2)
    assert len(products) < 3 * KRYLOV and errors[0] > 1e-8
    assert np.allclose(errors, np.linalg.norm((rates - values[:, None]) * vectors, axis=1))


@pytest.mark.parametrize(("rates", "wanted"), [([2.0, -1.0], [2, 0, -1]), ([], [0])])
def test_a_matrix_of_low_rank_ends_early(rates, wanted):
    diagonal = np.pad(rates, (0, 100 - len(rates)))
    assert np.allclose(rightmost(diagonal.__mul__, np.ones(100), 4, restarts=5)[0], wanted)
