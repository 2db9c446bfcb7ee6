"""The cache of compiled kernels, on a package of one kernel, in new processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rlbias_core

KERNEL = """
from rlbias_core._compiled import compiled
from rlbias_core.sizes import WIDTH

@compiled()
def width():
    return WIDTH
"""
USE = "from rlbias_core.kernel import width; print(width(), 'cached' if width.stats.cache_hits else 'compiled')"
# LLVM calls back into Python, where an exception is printed and dropped. Ctrl-C comes in such a call.
INTERRUPT = """
import ctypes, os, signal, time
from numba.core import event
from rlbias_core.kernel import width

class Press(event.Listener):
    def on_start(self, _):
        ctypes.CFUNCTYPE(None)(lambda: (os.kill(os.getpid(), signal.SIGINT), time.sleep(0.2)))()
    def on_end(self, _):
        pass

signal.signal(signal.SIGINT, signal.default_int_handler)
event.register("numba:compile", Press())
try:
    width()
except KeyboardInterrupt:
    print("stopped, and then gave", width())
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "rlbias_core"
    folder.mkdir()
    for name in ("__init__.py", "_compiled.py"):
        shutil.copy(Path(rlbias_core.__file__).with_name(name), folder)
    (folder / "kernel.py").write_text(KERNEL, encoding="utf-8")
    (folder / "sizes.py").write_text("WIDTH = 16", encoding="utf-8")
    return folder


def run(code, package, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, cwd=package.parent, env=environment, encoding="utf-8").strip()


def test_the_cache_lasts_until_an_imported_constant_changes(package):
    assert run(USE, package) == "16 compiled"
    assert run(USE, package) == "16 cached"
    (package / "sizes.py").write_text("WIDTH = 320", encoding="utf-8")
    assert run(USE, package) == "320 compiled"


def test_a_kernel_runs_with_nowhere_to_write(package):
    blocked = package / "__pycache__"
    blocked.touch()  # a file in a folder's place stops even root, whom permissions do not
    assert run(USE, package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "16 compiled"
    assert not list(package.parent.rglob("*.nbi"))


def test_ctrl_c_is_heard_while_a_kernel_compiles(package):
    assert run(INTERRUPT, package) == "stopped, and then gave 16"
