"""A study that can be run: its arms, their seeds, and the function that makes one run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import islice
from typing import Any

from matplotlib.figure import Figure

from rlbias_core._checks import count
from rlbias_core._storable import as_json
from rlbias_core._torch.devices import Device
from rlbias_core.results import Study

Settings = dict[str, Any]
RunFunction = Callable[[Settings, int, Device], Mapping[str, Any]]
MAX_RUNS = 1_000_000


@dataclass(frozen=True)
class Protocol:
    """A study that can be run.

    Attributes:
        name: Names the result file. It may hold a subfolder, but may not lead out of the sweep's folder.
        run: Takes an arm's settings, a seed and a device, and returns named arrays. Their names and shapes may depend
            on the arm, but not on the seed.
        arms: Each arm's settings, as JSON could hold them. A run gets its own copy, in which a tuple or an array is
            still one; the file holds those as lists.
        seeds: One list for all arms, or a list for each. The limit is a million runs in all.
        draw: Turns the finished study into named figures.
        summary: What it shows.
        cost: Roughly how long it takes on one core.
    """

    name: str
    run: RunFunction
    arms: Mapping[str, Settings]
    seeds: Sequence[int] | Mapping[str, Sequence[int]] = (0,)
    draw: Callable[[Study], Mapping[str, Figure]] | None = None
    summary: str = ""
    cost: str = ""

    def plan(self) -> tuple[dict[str, Settings], dict[str, list[int]]]:
        """Return each arm's settings and seeds, as a result file holds them.

        Raises:
            ValueError: If JSON would alter a setting, or an arm has no seeds or a repeated one.
        """
        config = as_json("arms", dict(self.arms))
        if not config:
            raise ValueError("A protocol needs an arm, but arms is empty.")
        listed = {}
        room = MAX_RUNS
        for arm in config:
            given = self.seeds.get(arm, ()) if isinstance(self.seeds, Mapping) else self.seeds
            if not isinstance(given, Iterable):
                raise ValueError(f"The seeds of {arm!r} must be a list, such as range(5), but are {given!r}.")
            listed[arm] = list(islice(given, room + 1))
            room -= len(listed[arm])
            if room < 0:
                raise ValueError(f"The arms and seeds go past the limit of {MAX_RUNS:,} runs. Use fewer seeds.")
        return config, {arm: _checked_seeds(arm, seeds) for arm, seeds in listed.items()}


def _checked_seeds(arm: str, given: list[int]) -> list[int]:
    seeds = [count("seeds", seed, 0) for seed in given]
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(f"Each arm needs some seeds with no repeat, but {arm!r} has {seeds}.")
    return seeds


def settings_of(config: Any, always: Collection[str]) -> Settings:
    """Return a dataclass as an arm's settings: the fields in ``always``, and any other that is not at its default.

    So a field that the class gains later changes no arm that leaves it alone, and stored studies stay current.
    """
    return {
        field.name: getattr(config, field.name)
        for field in fields(config)
        if field.name in always or getattr(config, field.name) != field.default
    }
