"""Keep a user's text as text. Matplotlib reads ``$...$`` as mathematics, and hides a label that starts with ``_``."""

from collections.abc import Mapping
from typing import Any

from matplotlib.legend import Legend

GUARD = "\N{ZERO WIDTH SPACE}"
TEXT_SETTINGS = ("title", "xlabel", "ylabel")


def literal(text: object) -> str:
    """Return what makes Matplotlib draw this very text. Backslashes need nothing, outside mathematics.

    Args:
        text: A title or a tick's label.
    """
    return str(text).replace("$", r"\$")


def literal_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return arguments for ``Axes.set``, with the texts among them made literal.

    Args:
        settings: The arguments as the user gave them.
    """
    texts = {key: literal(settings[key]) for key in TEXT_SETTINGS if settings.get(key) is not None}
    return {**settings, **texts}


def legend_label(text: object) -> str:
    """Return a literal label that a legend does not pass over.

    Args:
        text: A mark's name.
    """
    label = literal(text)
    return GUARD + label if label.startswith("_") else label


def unguard(legend: Legend) -> None:
    """Take the guard off the labels that are now in a legend, so that a saved figure's text is the user's.

    Args:
        legend: Of marks that were named with ``legend_label``.
    """
    for text in legend.get_texts():
        text.set_text(text.get_text().removeprefix(GUARD))
