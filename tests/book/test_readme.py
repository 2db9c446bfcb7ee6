import re
from pathlib import Path

import torch


def run_example(page):
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    torch.manual_seed(0)
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})


def test_the_readmes_example_runs(capsys):
    run_example("README.md")
    printed = capsys.readouterr().out
    assert "not a fixed point" in printed and "the bias costs nothing" in printed


def test_the_developing_pages_example_runs(capsys):
    run_example("book/developing.md")
    assert capsys.readouterr().out == "stable\n"
