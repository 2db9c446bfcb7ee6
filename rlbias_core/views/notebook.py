"""Output for notebooks: figures with alternative text, and tables."""

import io
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from matplotlib.figure import Figure
from PIL import Image

from rlbias_core._console import for_console


@dataclass(frozen=True)
class Picture:
    """A PNG that a notebook displays.

    Attributes:
        png: The file's bytes.
        alt: A description, for readers who cannot see it.
    """

    png: bytes
    alt: str

    def _repr_html_(self) -> str:
        source = f"data:image/png;base64,{b64encode(self.png).decode()}"
        return f'<img class="rlbias-picture" style="max-width:100%" alt="{escape(self.alt)}" src="{source}">'

    def __repr__(self) -> str:
        return for_console(self.alt)


def show(figure: Figure, alt: str) -> Picture:
    """Render a figure.

    Args:
        figure: What to render.
        alt: A description, for readers who cannot see it.
    """
    full = io.BytesIO()
    small = io.BytesIO()
    figure.savefig(full, format="png", dpi=130, bbox_inches="tight", pil_kwargs={"compress_level": 0})
    # With a palette, a picture takes a third of the space in a page.
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(small, "png")
    return Picture(small.getvalue(), alt)


@dataclass(frozen=True)
class Table:
    """Rows of text that a notebook displays. Markup in a cell stays text.

    Attributes:
        header: The columns' names.
        rows: Each row's cells.
    """

    header: list[str]
    rows: list[list[str]]

    def _repr_html_(self) -> str:
        def line(tag: str, cells: list[str]) -> str:
            return "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)

        body = "".join(f"<tr>{line('td', row)}</tr>" for row in self.rows)
        return (
            '<div class="rlbias-table tex2jax_ignore mathjax_ignore" style="overflow-x:auto"><table>'
            f"<thead><tr>{line('th', self.header)}</tr></thead><tbody>{body}</tbody></table></div>"
        )

    def __repr__(self) -> str:
        lines = [list(map(for_console, cells)) for cells in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def table(header: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    """Make a table, with floats to three significant figures.

    Args:
        header: The columns' names.
        rows: Each row's cells.
    """
    return Table(list(header), [[f"{x:.3g}" if isinstance(x, float) else str(x) for x in row] for row in rows])
