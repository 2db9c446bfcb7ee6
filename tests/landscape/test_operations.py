"""What the elimination asks of a GPU: how many operations, transfers and waits."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rlbias_core import landscape
from rlbias_core.landscape import Grid, chains
from rlbias_core.landscape.dissection import dissect

pytestmark = pytest.mark.filterwarnings("ignore::rlbias_core.landscape.LandscapeWarning")
first_passage = partial(landscape.first_passage, tolerance=None)
solve_landscapes = partial(landscape.solve_landscapes, tolerance=None)
solve_landscape = partial(landscape.solve_landscape, tolerance=None)
GRID = Grid([(-1, 1)] * 2, 100)
CROSSINGS = {"as_tensor", "tensor", "from_numpy", "new_tensor", "to", "cpu", "tolist"}
WAITS = {"_local_scalar_dense", "is_nonzero", "item", "nonzero", "masked_select", "equal"}


class Operations(TorchDispatchMode):
    """Counts the calls that compute or allocate. A view does neither."""

    def __init__(self, counts):
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.overloadpacket.__name__
        by_mask = name.startswith("index") and isinstance(args[1], list) and any(map(is_mask, args[1]))
        self.counts["operations"] += not function.is_view
        self.counts["waits"] += name in WAITS or by_mask
        return function(*args, **kwargs or {})


def is_mask(index):
    return index is not None and index.dtype == torch.bool


class Transfers(TorchFunctionMode):
    def __init__(self, counts):
        self.counts = counts

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.counts["transfers"] += function.__name__ in CROSSINGS
        return function(*args, **kwargs or {})


def counted(work):
    counts = Counter()
    with Transfers(counts), Operations(counts):
        work()
    return counts


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(chains, "COMPILE_AFTER", float("inf"))
    dissect.cache_clear()


@pytest.mark.parametrize(
    ("work", "operations"),
    [
        pytest.param(lambda: solve_landscape(np.negative, GRID, 0.1), 1400, id="a landscape"),
        pytest.param(lambda: solve_landscapes(np.negative, GRID, [0.1, 0.2, 0.3]), 1400, id="a batch"),
        pytest.param(lambda: first_passage(np.negative, GRID, 0.1, GRID.points[..., 0] > 0.5), 1600, id="a passage"),
        pytest.param(lambda: solve_landscape(np.negative, GRID, 1e-4), 2600, id="in logarithms"),
    ],
)
def test_the_plan_stays_on_the_device_and_nothing_waits(work, operations):
    first, second = counted(work), counted(work)
    assert (first["transfers"], second["transfers"]) == (6, 4)  # for two solves, one of which checks the error
    assert first["waits"] == 0
    assert 0 < first["operations"] <= operations


class ScattersBackwards(TorchFunctionMode):
    calls = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.scatter_add_:
            total, dim, index, values = args
            args = (total, dim, index.flip(dim), values.flip(dim))
            self.calls += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("periodic", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize("cells", [(2, 2), (2, 30), (17, 9), (23, 23)])
@pytest.mark.parametrize("sigma", [0.1, 1e-4])
def test_the_order_of_a_scatter_changes_no_bit(cells, periodic, sigma):
    grid = Grid([(0, 1)] * 2, cells, periodic)
    values = np.random.default_rng(0).normal(size=grid.points.shape)
    problem = (lambda _: values, grid, sigma)
    target = values[..., 0] == values[..., 0].max()

    def solutions():
        return [solve_landscape(*problem).potential, first_passage(*problem, target).log_time]

    with ScattersBackwards() as scatters:
        backwards = solutions()
    assert scatters.calls
    np.testing.assert_array_equal(backwards, solutions())
