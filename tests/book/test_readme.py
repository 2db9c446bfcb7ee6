import re
from pathlib import Path

import torch

from rlbias_core.value import Phase, train_update


def run_example(page):
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names)
    return names


def test_the_readmes_example_runs_and_its_alarm_is_right(capsys):
    update = run_example("README.md")["update"]
    printed = capsys.readouterr().out
    assert "The values are likely to diverge in about" in printed and "the bias costs nothing" in printed
    assert update.predictions().max() < 100
    train_update(update, Phase("semi", 1000))
    assert update.predictions().max() > 1000


def test_the_developing_pages_example_runs(capsys):
    torch.manual_seed(0)
    run_example("book/developing.md")
    assert capsys.readouterr().out == "stable\n"
