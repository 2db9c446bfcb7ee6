import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace

import distributed
import joblib
import numpy as np
import pytest
from numpy.testing import assert_equal

from rlbias_core.experiments import PROTOCOLS, Protocol, run_sweep
from rlbias_core.experiments.cli import main
from rlbias_core.results import ResultError, load


def toy(fail_at=None):
    def run(settings, seed, device):  # local, so that workers get it by value
        import torch

        if seed == fail_at:
            raise RuntimeError("stopped")
        draws = np.random.default_rng(seed).random(3) * settings["scale"]
        return {"draws": draws, "threads": torch.get_num_threads(), "name": "x" * (seed + 1)}

    return Protocol("toy", run, {"one": {"scale": 1}, "two": {"scale": 2}}, seeds=range(4))


def test_results_do_not_depend_on_the_jobs(tmp_path):
    alone, together = (run_sweep(toy(), tmp_path / str(jobs), jobs=jobs) for jobs in (1, 2))
    assert_equal(alone.arms, together.arms)
    assert_equal(alone["two"]["draws"][3], 2 * np.random.default_rng(3).random(3))
    assert (alone["one"]["threads"] == 1).all() and "numpy" in alone.versions


def test_a_local_dask_cluster_gives_the_same(tmp_path):
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with distributed.Client(**options) as client, joblib.parallel_config("dask"):
        spread = run_sweep(toy(), tmp_path / "dask")
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 8
    assert_equal(spread.arms, run_sweep(toy(), tmp_path, jobs=1).arms)


def test_finished_runs_are_kept_and_not_repeated(tmp_path):
    with pytest.raises(RuntimeError, match="stopped"):
        run_sweep(toy(fail_at=2), tmp_path, jobs=1)
    resumed = run_sweep(toy(fail_at=0), tmp_path, jobs=1)
    assert_equal(resumed.arms, run_sweep(toy(), tmp_path / "fresh", jobs=1).arms)
    assert not (tmp_path / "toy.runs").exists()


@pytest.mark.parametrize("fail_at", [None, 2])
@pytest.mark.parametrize("change", [{"arms": {"one": {"scale": 3}, "two": {"scale": 2}}}, {"seeds": [1, 2]}])
def test_another_configuration_is_refused_and_nothing_changes(tmp_path, change, fail_at):
    if fail_at:
        pytest.raises(RuntimeError, run_sweep, toy(fail_at), tmp_path, jobs=1)
    else:
        run_sweep(toy(), tmp_path, jobs=1)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.npz")}
    with pytest.raises(ResultError, match="another configuration"):
        run_sweep(replace(toy(), **change), tmp_path, jobs=1)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.npz")}


def test_a_killed_command_resumes_to_the_same_result(tmp_path):
    arguments = ["reproduce", "saddles", "--out", str(tmp_path), "--jobs", "1"]
    code = "from rlbias_core.experiments.cli import main; main()"
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=subprocess.DEVNULL) as process:
        while not list(tmp_path.glob("saddles.runs/*.npz")) and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and main(arguments) == 0
    assert_equal(load(tmp_path / "saddles.npz").arms, run_sweep(PROTOCOLS["saddles"], tmp_path / "b", jobs=1).arms)
    assert [path.read_bytes()[:4] for path in tmp_path.glob("*.png")] == [b"\x89PNG"] * 9


def test_the_command_lists_costs_and_reports_faults(tmp_path, capsys):
    assert main(["list"]) == 0
    listed = capsys.readouterr().out
    assert all(f"{name}  " in listed and f"{protocol.cost} " in listed for name, protocol in PROTOCOLS.items())
    (tmp_path / "saddles.npz").write_bytes(b"PK")
    for extra, message in (
        ([], "truncated"),
        (["--jobs", "0"], "jobs must"),
        (["--device", "tpu"], "device must"),
    ):
        assert main(["reproduce", "saddles", "--out", str(tmp_path), *extra]) == 1
        assert message in capsys.readouterr().err
    assert (tmp_path / "saddles.npz").read_bytes() == b"PK"


def test_a_failed_write_keeps_the_figures_that_were_there(tmp_path, monkeypatch):
    def half_a_figure(figure, file, **options):
        file.write(b"half")
        raise OSError("No space left on device")

    arguments = ["reproduce", "saddles", "--out", str(tmp_path), "--jobs", "1"]
    (tmp_path / "saddles-figure4.png").write_bytes(b"good")
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", half_a_figure)
    assert main(arguments) == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["saddles-figure4.png", "saddles.npz"]
    assert (tmp_path / "saddles-figure4.png").read_bytes() == b"good"


@pytest.mark.skipif(sys.platform == "win32", reason="It has no process groups.")
@pytest.mark.parametrize("when", ["import time:.* numpy", "run/s"], ids=["while importing", "as the workers start"])
def test_an_early_ctrl_c_prints_no_traceback(tmp_path, when):
    code = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code += "; from rlbias_core.__main__ import main; raise SystemExit(main())"
    command = [sys.executable, "-X", "importtime", "-c", code, "reproduce", "survey", "--out", tmp_path, "--jobs", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        printed = b""
        while not re.search(when.encode(), printed[-5000:]) and process.poll() is None:
            printed += process.stderr.read1(4096)
        time.sleep(0.5 if when == "run/s" else 0)
        os.killpg(process.pid, signal.SIGINT)
        printed += process.communicate()[1]
    assert process.returncode in (130, -signal.SIGINT) and b"Traceback" not in printed
