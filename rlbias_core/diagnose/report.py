"""How a report displays."""

from abc import ABC, abstractmethod
from html import escape

from matplotlib.figure import Figure

from rlbias_core._console import for_console
from rlbias_core.views import Table, show


class Report(ABC):
    """A notebook displays a report's table, figure and reading; ``print`` gives the first and last."""

    @abstractmethod
    def table(self) -> Table:
        """Return the main figures."""

    @abstractmethod
    def figure(self) -> Figure:
        """Draw the report."""

    @property
    @abstractmethod
    def reading(self) -> list[str]:
        """What it means, in a few short paragraphs."""

    def _repr_html_(self) -> str:
        picture = show(self.figure(), alt=self.reading[0])
        paragraphs = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in self.reading)
        content = self.table()._repr_html_() + picture._repr_html_() + paragraphs
        return f'<div class="rlbias-report mathjax_ignore">{content}</div>'

    def __repr__(self) -> str:
        return "\n\n".join([repr(self.table()), *map(for_console, self.reading)])
