"""Say in words what sets some transitions apart from the rest of a sample."""

import math

import numpy as np
import torch

from rlbias_core._checks import Array
from rlbias_core.diagnose.report import largest_first
from rlbias_core.value.data import Data

WIDEST = 512  # numbers for one transition: one pixel of an image says nothing
TRAITS = 3
DISTINCT = 0.5  # standard deviations from the sample's mean
NOT_TRAITS = ("terminated", "critic")  # the discounts say the first, and the second is only an index


def describe(data: Data, drivers: Array, rows: Array) -> list[str]:
    """Return a phrase for each of the few entries in which the drivers differ most from the sample, if any do."""
    is_driver = np.isin(rows, drivers)
    differences, phrases = [], []
    for name, column in data.columns.items():
        if name in NOT_TRAITS or math.prod(column.shape[1:]) > WIDEST:
            continue
        values = torch.as_tensor(column[rows]).reshape(len(rows), -1)
        for index, entry in enumerate(values.double().nan_to_num(0, 0, 0).numpy().T):
            label = name if values.shape[1] == 1 else f"{name}[{index}]"
            event, words = _as_event(label, entry, is_driver, values.is_floating_point())
            if event.std() > 0:
                differences.append(abs(event[is_driver].mean() - event.mean()) / event.std())
                phrases.append(words)
    # An entry of the next state often says again what the state's own has said.
    order = [i for i in largest_first(np.array(differences)) if differences[i] >= DISTINCT]
    by_entry: dict[str, str] = {}
    for i in order:
        by_entry.setdefault(phrases[i].removeprefix("next_").split()[0], phrases[i])
    return list(by_entry.values())[:TRAITS]


def _as_event(label: str, entry: Array, is_driver: Array, is_measure: bool) -> tuple[Array, str]:
    """Return what to compare, and the comparison in words. A whole number is a category, and has no mean."""
    if label == "discounts":
        event = entry == 0
        return event, f"{event[is_driver].mean():.0%} end an episode, against {event.mean():.0%} overall"
    if is_measure:
        return entry, f"{label} averages {entry[is_driver].mean():.3g}, against {entry.mean():.3g} overall"
    categories, counts = np.unique(entry[is_driver], return_counts=True)
    event = entry == categories[counts.argmax()]
    shares = f"{event[is_driver].mean():.0%}, against {event.mean():.0%} overall"
    return event, f"{label} is {categories[counts.argmax()]:g} in {shares}"
