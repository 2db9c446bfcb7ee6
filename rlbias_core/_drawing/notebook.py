"""Output for notebooks and consoles: figures with alternative text, and tables."""

import io
import re
import sys
from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

DPI = 130
MARGIN = 0.04  # inches of white around a picture
POINTS_PER_INCH = 72
# The minus of "-0" or "-0.00", as rounding leaves it. That of "-0.01", "1e-05" or "Task-0" is another matter.
SIGN_OF_ZERO = re.compile(r"(?<![^\s(\[])[-−](?=0(\.0*)?(?![\d.]))")


def for_console(text: str) -> str:
    """Replace the characters that standard output cannot encode, as in cp1252, by their Unicode names."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"  # a stream in memory has none
    return text.encode(encoding, "namereplace").decode(encoding)


@dataclass(frozen=True)
class Picture:
    """A PNG that a notebook displays.

    Attributes:
        png: The file's bytes.
        alt: A description, for readers who cannot see it.
        cuts: Where a narrow page may cut it, to stack its panels, as shares of its width.
        row_cuts: Where it is first cut into rows, so that each row's panels stay together, as shares of its height.
    """

    png: bytes
    alt: str
    cuts: tuple[float, ...] = ()
    row_cuts: tuple[float, ...] = ()

    def _repr_html_(self) -> str:
        source = f"data:image/png;base64,{b64encode(self.png).decode()}"
        image = Image.open(io.BytesIO(self.png))
        dpi, _ = image.info.get("dpi", (DPI, DPI))
        # The book's pages read the size and the cuts, to keep the type legible. A notebook ignores them.
        return (
            '<img class="rlbias-picture" style="max-width:100%" '
            f'data-cuts="{list(self.cuts)}" data-row-cuts="{list(self.row_cuts)}" '
            f'data-points="{image.width / dpi * POINTS_PER_INCH:.1f}" alt="{escape(self.alt)}" src="{source}">'
        )

    def __repr__(self) -> str:
        return for_console(self.alt)


def show(figure: "Figure", alt: str) -> Picture:
    """Render a figure.

    Args:
        figure: What to render.
        alt: A description, for readers who cannot see it.
    """
    full = io.BytesIO()
    small = io.BytesIO()
    figure.savefig(
        full, format="png", dpi=DPI, bbox_inches="tight", pad_inches=MARGIN, pil_kwargs={"compress_level": 0}
    )
    # With a palette, a picture takes a third of the space in a page. k-means keeps a pale band in its line's hue.
    reduced = Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE, kmeans=2)
    reduced.save(small, "png", dpi=(DPI, DPI))
    shown = figure.get_tightbbox().padded(MARGIN)
    across, down = gutters(figure)
    cuts = tuple(round(float((x - shown.x0) / shown.width), 4) for x in across)
    row_cuts = tuple(round(float((shown.y1 - y) / shown.height), 4) for y in reversed(down))
    return Picture(small.getvalue(), alt, cuts, row_cuts)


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
    """Make a table, with floats to three significant figures. A zero has no minus sign.

    Args:
        header: The columns' names.
        rows: Each row's cells.
    """
    return Table(list(header), [[_cell(value) for value in row] for row in rows])


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return f"{value:z.3g}"
    return SIGN_OF_ZERO.sub("", str(value))


def gutters(figure: "Figure") -> tuple[list[float], list[float]]:
    """Return the middles of the empty bands between columns of panels, and between rows, in inches.

    There are none if a panel could not be read apart from its neighbours. There are none between rows if each column
    has one x axis, labelled at its foot.

    Args:
        figure: One that has been drawn, so that its layout is settled.
    """
    boxes = [box for ax in figure.axes if (box := ax.get_tightbbox()) is not None]
    across = _middles([(box.x0 / figure.dpi, box.x1 / figure.dpi) for box in boxes])
    down = _middles([(box.y0 / figure.dpi, box.y1 / figure.dpi) for box in boxes])
    if not across or _shares_labels(figure):
        return [], []
    if any(_has_bare_ticks(ax.xaxis) for ax in figure.axes):
        first = figure.axes[0]
        whole_grid = all(first.get_shared_x_axes().joined(first, ax) for ax in figure.axes)
        return [] if whole_grid else across, []
    return across, down


def _middles(spans: list[tuple[float, float]]) -> list[float]:
    """Return the middle of each stretch between the spans that none of them covers."""
    spans = sorted(spans)
    middles = []
    for index in range(1, len(spans)):
        start = max(high for _, high in spans[:index])
        end = spans[index][0]
        if start < end:
            middles.append(float(start + end) / 2)
    return middles


def _shares_labels(figure: "Figure") -> bool:
    """Whether a title, a legend, a colour bar or the labels of a y axis serve more than one column."""
    if figure.texts or figure.legends or figure.subfigs:
        return True
    return any(ax.get_label() == "<colorbar>" or _has_bare_ticks(ax.yaxis) for ax in figure.axes)


def _has_bare_ticks(axis: "Axis") -> bool:
    has_ticks = axis.axes.axison and axis.get_visible() and len(axis.get_ticklocs()) > 0
    return has_ticks and not any(label.get_text() for label in axis.get_ticklabels())
