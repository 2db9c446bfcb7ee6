"""What can be checked of the CUDA paths on a CPU."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_array_equal
from torch.overrides import TorchFunctionMode

HERE = Path(__file__).parent
PATHS = runpy.run_path(str(HERE / "paths.py"))["PATHS"]


@pytest.mark.parametrize("name", PATHS)
def test_no_tensor_strays_to_the_default_device(name):
    with torch.device("meta"):
        strict = PATHS[name]("cpu")
    assert_array_equal(strict, PATHS[name]("cpu"))


class Transfers(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("item", "cpu", "numpy", "tolist", "__bool__", "__float__", "__int__")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["train_q, dense", "train_q, autograd", "train_update", "train_q_ensemble"])
def test_more_steps_take_no_more_transfers_to_the_host(name):
    counts = []
    for steps in (4, 12):
        with Transfers() as seen:
            PATHS[name]("cpu", steps=steps)
        counts.append(seen.count)
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(("plotting", "left_out"), [([], 0), (["matplotlib", "PIL"], 5)])
def test_the_gpu_check_needs_only_numerical_packages(plotting, left_out):
    """Without Matplotlib it leaves out the reports."""
    absent = ["gymnasium", "mujoco", "ipywidgets", "IPython", "joblib", "tqdm", "pytest", *plotting]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import on_gpu; "
        "print(len([path('cpu') for path in on_gpu.paths.PATHS.values()]))"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=HERE, capture_output=True, encoding="utf-8")
    assert done.stdout.split() == [str(len(PATHS) - left_out)], done.stderr
