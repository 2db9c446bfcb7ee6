"""The jump process behind the landscape, against values worked by hand and the diffusion that it stands for."""

import numpy as np
from numpy.testing import assert_allclose

from rlbias_core.landscape import Grid
from rlbias_core.landscape.process import JumpProcess


def test_literal_rates():
    # The centres are 0.25, 0.75 and 1.25, so the faces have F̄ = 0.5 and 1. σ/h² = 2, and h/2σ = ½.
    process = JumpProcess.of(lambda x: x, Grid([(0, 1.5)], 3), 0.5)
    down, up = np.exp(process.log_rates())
    assert_allclose(down, [0, 2 * np.exp(-0.25), 2 * np.exp(-0.5)])
    assert_allclose(up, [2 * np.exp(0.25), 2 * np.exp(0.5), 0])
    assert_allclose(process.generator().toarray()[:, 1], [down[1], -down[1] - up[1], up[1]])
    assert process.peclet() == 1.25


def test_its_jumps_have_the_drift_and_spread_of_the_diffusion():
    grid = Grid([(0, 1), (0, 2)], (200, 300))
    process = JumpProcess.of(lambda x: np.sin(x[..., ::-1] + x), grid, 0.3)
    rates = np.exp(process.log_rates())[:, 1:-1, 1:-1].reshape(2, 2, 198, 298)
    for axis, ((down, up), h) in enumerate(zip(rates, grid.spacing, strict=True)):
        assert_allclose((up - down) * h, process.force[1:-1, 1:-1, axis], atol=1e-4)
        assert_allclose((up + down) * h**2, 2 * 0.3, atol=1e-4)
