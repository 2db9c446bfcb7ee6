"""How a report displays, and the order in which it lists things."""

from abc import ABC, abstractmethod
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._drawing.notebook import Table, for_console, show
from rlbias_core._files import write_whole

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>rlbias report</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 50em; margin: 2em auto; padding: 0 1em; }}
img {{ max-width: 100%; height: auto; }}
table {{ border-collapse: collapse; margin: 1em 0; }}
td, th {{ padding: 0.2em 0.8em; border-bottom: 1px solid #ccc; }}
</style>
{report}
</html>
"""
TIE = 1e-4  # two numbers tie if they differ by less than this share


class Report(ABC):
    """A notebook displays a report's table, figure and text; ``print`` gives the first and last."""

    @abstractmethod
    def table(self) -> Table:
        """Return the main figures."""

    @abstractmethod
    def figure(self) -> "Figure":
        """Draw the report."""

    @property
    @abstractmethod
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs."""

    def save(self, path: str | Path) -> None:
        """Write the report as one HTML file, which needs nothing else.

        Args:
            path: The file. Its folder is made if need be.
        """
        page = PAGE.format(report=self._repr_html_())
        write_whole(Path(path).expanduser(), lambda file: file.write(page.encode()))

    def _repr_html_(self) -> str:
        picture = show(self.figure(), alt=self.reading[0])
        paragraphs = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in self.reading)
        content = self.table()._repr_html_() + picture._repr_html_() + paragraphs
        return f'<div class="rlbias-report mathjax_ignore">{content}</div>'

    def __repr__(self) -> str:
        return "\n\n".join([repr(self.table()), *map(for_console, self.reading)])


def ranks(values: Array) -> Array:
    """Return 0 for the largest value, 1 for the next, and so on. Values that tie share a rank."""
    order = np.argsort(-values)
    descending = values[order]
    drops = ~np.isclose(descending[1:], descending[:-1], rtol=TIE, atol=0)
    places = np.zeros(len(values), dtype=int)
    places[order[1:]] = drops.cumsum()
    return places


def largest_first(values: Array) -> Array:
    """Return the order that puts the largest first. Values that tie keep their own order."""
    return np.argsort(ranks(values), kind="stable")
