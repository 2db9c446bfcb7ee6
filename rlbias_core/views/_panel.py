"""Controls above a picture and its message. The picture says so whenever it does not match the controls.

A panel leaves two outputs in a notebook: its widget, and a still picture. A saved notebook keeps only a widget's id,
for which a new kernel has nothing, and JupyterLab then shows an error rather than the same output's HTML. So the still
is an output of its own, and a style shows one of the two.
"""

import io
from collections.abc import Callable
from html import escape
from string import Template
from typing import Any

import ipywidgets as widgets
import numpy as np
from IPython.display import publish_display_data
from matplotlib.figure import Figure

from rlbias_core._drawing.notebook import Picture, for_console
from rlbias_core.views.explorers.page import source

Draw = Callable[..., tuple[Figure, str]]
STILL = (
    "This is the panel's first picture. For its controls, run this cell and those above it in JupyterLab. "
    "In the project's folder, <code>make lab</code> starts that."
)
OUT_OF_DATE = "rlbias-out-of-date"  # the class of whatever does not match the controls

_STYLE = Template("""
/* While the widget has a kernel, hide the still. Otherwise hide the output before the still: the widget's. */
body:has($working) $still { display: none; }
body:not(:has($working)) .jp-OutputArea-child:has(+ * $still) { display: none; }
$working { --jp-widgets-inline-label-width: 90px; } /* room for "learning rate" */
/* The delay keeps a quick redraw from flickering. */
.$out_of_date { opacity: 0.35; transition: opacity 0.2s 0.4s; }
""")


class PartlyDrawn(KeyboardInterrupt):
    """An interrupt that carries a figure of the work done so far, and its message."""

    def __init__(self, figure: Figure, message: str) -> None:
        super().__init__(message)
        self.figure = figure
        self.message = message


class Panel:
    """Controls above a picture and a message. A setting that the core refuses shows as the message.

    Args:
        draw: Takes the controls' values by name, and returns a figure and a message.
        controls: The ipywidgets, by name.
        alt: A description of the picture.
        extras: Further widgets, whose values ``draw`` does not take.
        live: Whether to redraw whenever a control moves.
        remedy: A sentence that tells the reader how to redraw a picture that is out of date or unfinished.

    Attributes:
        controls: The same widgets.
        message: The text beside the picture, or above it where there is no room.
        notice: The text above both, which is empty if the picture is whole and matches the controls.
    """

    def __init__(
        self, draw: Draw, controls: dict[str, Any], alt: str, *extras: Any, live: bool = True, remedy: str = ""
    ) -> None:
        self.controls = controls
        self.message = ""
        self.notice = ""
        self._draw = draw
        self._alt = alt
        self._remedy = remedy
        self._drawn_with = self._values()
        self._interrupted = False
        self._image = widgets.Image(
            format="png", layout={"max_width": "100%", "object_fit": "contain", "width": "490px"}
        )
        self._above = widgets.HTML(layout={"min_height": "2.2em"})
        self._beside = widgets.HTML(layout={"flex": "1 1 16em"})
        # Under the picture, a warning would be off the screen. In a reversed wrap, "flex-end" is the top.
        self._result = widgets.HBox(
            [self._image, self._beside], layout={"flex_flow": "row wrap-reverse", "align_items": "flex-end"}
        )
        row = widgets.HBox([*controls.values(), *extras], layout={"flex_flow": "row wrap"})
        self._box = widgets.VBox([row, self._above, self._result])
        for each in controls.values():
            each.observe(self.refresh if live else self._compare, "value")
        self.refresh()

    def refresh(self, _: object = None) -> None:
        """Recompute from the controls' present values."""
        values = self._values()
        self._interrupted = False
        try:
            self._notify("Working; what is below is from before. Interrupt the kernel to stop.", out_of_date=True)
            self._show(*self._draw(**values), values)
        except Exception as error:  # a widget's callback would swallow it, and leave a stale picture
            cause = str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            self._show(None, f"Cannot draw this. {cause}", values)
        except KeyboardInterrupt as interrupt:
            self._interrupted = True
            if isinstance(interrupt, PartlyDrawn):
                self._show(interrupt.figure, interrupt.message, values)
            else:
                self._show(None, "Nothing was ready to draw.", values)
            raise
        finally:
            self._compare()

    @property
    def picture(self) -> Picture | None:
        """The present picture, or None if the settings were refused or an interrupt left nothing to draw."""
        return Picture(bytes(self._image.value), self._alt) if self._image.value else None

    def _values(self) -> dict[str, Any]:
        return {name: each.value for name, each in self.controls.items()}

    def _show(self, figure: Figure | None, message: str, values: dict[str, Any]) -> None:
        png = io.BytesIO()
        if figure is not None:
            figure.savefig(png, format="png", dpi=100, pil_kwargs={"compress_level": 1})
        self._image.value = png.getvalue()
        self._image.layout.display = "none" if figure is None else None
        self._beside.value = _paragraph(escape(message), "rlbias-message")
        self.message = message
        self._drawn_with = values

    def _compare(self, _: object = None) -> None:
        """Say whether the picture is whole, and of the controls' present values."""
        moved = [
            getattr(control, "description", "") or name
            for name, control in self.controls.items()
            if not _same(control.value, self._drawn_with[name])
        ]
        if moved:
            self._notify(f"Out of date: you have since changed {', '.join(moved)}. {self._remedy}", out_of_date=True)
        elif self._interrupted:
            self._notify(f"Interrupted. {self._remedy}")
        else:
            self._notify("")

    def _notify(self, notice: str, *, out_of_date: bool = False) -> None:
        self.notice = notice.strip()
        self._above.value = _paragraph(f"<strong>{escape(self.notice)}</strong>", "rlbias-notice") if notice else ""
        if out_of_date:
            self._result.add_class(OUT_OF_DATE)
        else:
            self._result.remove_class(OUT_OF_DATE)

    def _outputs(self) -> list[dict[str, Any]]:
        picture = self.picture._repr_html_() if self.picture else ""
        return outputs(self._box, self._above.value + picture + self._beside.value, repr(self))

    def _ipython_display_(self) -> None:
        for bundle in self._outputs():
            publish_display_data(bundle)

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        """Return both outputs as one, for a tool that takes only one. IPython prefers the method above."""
        widget, still = self._outputs()
        return widget | still

    def __repr__(self) -> str:
        return for_console(" ".join(filter(None, (self._alt, self.notice, self.message))))


def _paragraph(html: str, kind: str) -> str:
    return f'<p role="status" class="{kind} mathjax_ignore" style="line-height:1.4">{html}</p>'


def _same(value: Any, other: Any) -> bool:
    """Compare two values of a control. A menu may hold anything, arrays included."""
    return value is other or np.array_equal(value, other)


def outputs(widget: Any, html: str, text: str) -> list[dict[str, Any]]:
    """Return the MIME bundles of a widget and of its still, which is ``html``, or ``text`` in a console."""
    name = f"rlbias-{widget.model_id}"
    widget.add_class(name)
    selector = f".jupyter-widgets.{name}"
    style = _STYLE.substitute(
        working=f"{selector}:not(.jupyter-widgets-disconnected)",
        still=f".rlbias-panel.{name}",
        out_of_date=OUT_OF_DATE,
    )
    script = f'(() => {{\n{source("keys.js")}\n{source("panel.js")}\nguardPanel("{selector}");\n}})();'
    still = f'<div class="rlbias-panel {name}">{html}<p><em>{STILL}</em></p></div>'
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}  # alike in ipywidgets 7 and 8
    return [
        {"application/vnd.jupyter.widget-view+json": view, "text/html": "", "text/plain": ""},
        {"text/html": f"{still}<style>{style}</style><script>{script}</script>", "text/plain": text},
    ]


class _RoundedSlider(widgets.FloatSlider):
    """A browser adds up a slider's steps in floating point, and so sends 5.6e-17 for 0."""

    def set_state(self, sync_data: dict[str, Any]) -> None:
        if "value" in sync_data:
            sync_data = sync_data | {"value": round(sync_data["value"], 12) + 0.0}  # adding 0 turns −0 into 0
        super().set_state(sync_data)


def slider(name: str, value: float, low: float, high: float, step: float, decimals: int = 2) -> Any:
    """Return a slider with even steps."""
    return _RoundedSlider(
        value=value,
        min=low,
        max=high,
        step=step,
        description=name,
        readout_format=f".{decimals}f",
        continuous_update=False,
    )


def log_slider(name: str, value: float, base: int, low: float, high: float, step: float) -> Any:
    """Return a slider over the powers of a base from ``low`` to ``high``, or further if the value needs it."""
    power = float(np.log(value) / np.log(base))
    return widgets.FloatLogSlider(
        value=value,
        base=base,
        min=min(power, low),
        max=max(power, high),
        step=step,
        description=name,
        readout_format=".3g",
        continuous_update=False,
    )


def in_words(value: float) -> str:
    """Return a number to three significant figures, with no exponent and no sign on zero."""
    return np.format_float_positional(value + 0.0, precision=3, fractional=False, trim="-")
