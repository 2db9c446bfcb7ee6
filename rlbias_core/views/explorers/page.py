"""An explorer as one piece of HTML: a still picture, and a script that replaces it."""

import json
import math
import zlib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from rlbias_core._drawing import style
from rlbias_core._drawing.notebook import Picture
from rlbias_core._drawing.style import ARROWS

COLOURS = style.RESERVED | ARROWS | {"ink": style.INK, "grey": style.GREY, "purple": style.PURPLE}
SERIES = (style.INK, style.GREEN, style.PURPLE, style.GREY)  # none is a shade of an update's colour
SHARED = ("numbers.js", "overlap.js", "draw.js", "memory.js", "keys.js", "controls.js")


@dataclass(frozen=True)
class Explorer:
    """An interactive figure that a notebook displays. Where scripts do not run, ``picture`` shows instead.

    Attributes:
        scripts: The files that it adds to the shared drawing layer.
        data: What they draw.
        picture: The still.
    """

    scripts: tuple[str, ...]
    data: dict[str, Any]
    picture: Picture

    def html(self) -> str:
        """Return the explorer as HTML that needs nothing else, for any page in UTF-8."""
        colours = COLOURS | {"series": SERIES, "solutions": style.SOLUTION}
        code = "\n".join(map(source, (*SHARED, *self.scripts)))
        data = _literal(self.data)
        fingerprint = zlib.crc32((code + data).encode())  # a reader's settings return only to the same explorer
        # The script finds its own place and keeps its names to itself, so explorers cannot interfere.
        return (
            f"<style>{source('explorer.css')}</style>"
            f'<div class="rlbias-explorer tex2jax_ignore mathjax_ignore" data-kind="{self.scripts[-1][:-3]}">'
            f"{self.picture._repr_html_()}</div>"
            f'<script>(() => {{"use strict";\nconst COLOURS = {_literal(colours)};\n{code}\n'
            f"mount(document.currentScript.previousElementSibling, build, {data}, {fingerprint});\n}})();</script>"
        )

    def _repr_html_(self) -> str:
        return self.html()

    def __repr__(self) -> str:
        return repr(self.picture)


def source(name: str) -> str:
    """Return one of the files in ``scripts``.

    Args:
        name: Its name, with the extension.
    """
    return (files(__package__) / "scripts" / name).read_text(encoding="utf-8")


def _literal(data: object) -> str:
    """Write data as JavaScript. No label can close the script, since no "<" is left."""
    return json.dumps(data, separators=(",", ":"), default=lambda value: value.tolist()).replace("<", r"\u003c")


def rounded(values: Any, digits: int = 4) -> Any:
    """Return an array as nested lists of short numbers, to keep a page small.

    Args:
        values: A number, or an array of any shape.
        digits: How many significant figures to keep.
    """
    if np.ndim(values):
        return [rounded(part, digits) for part in np.asarray(values).tolist()]
    short = float(f"{values:.{digits}g}")
    return int(short) if math.isfinite(short) and short.is_integer() and abs(short) < 1e9 else short
