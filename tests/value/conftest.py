import sys
from pathlib import Path

import numpy as np
import pytest

from rlbias_core.mdp import Transitions

sys.path.append(str(Path(__file__).parent))  # for plain_loops


@pytest.fixture
def random_batch():
    def make(seed, rows=6, features=3, actions=3):
        rng = np.random.default_rng(seed)
        states = rng.normal(size=(2, rows, features))
        taken, ended = np.arange(rows) % actions, rng.random(rows) < 0.2
        return Transitions(states[0], taken, rng.normal(size=rows), states[1], ended, actions, rng.uniform(1, 2, rows))

    return make
