"""Keep a user's names as text. Matplotlib reads ``$...$`` as mathematics, and hides a label that starts with ``_``."""


def literal(name: object) -> str:
    """Return what makes Matplotlib draw this very name, in a title, at a tick or in a legend.

    Args:
        name: That of an arm, a line or an action.
    """
    text = str(name).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + text if text.startswith("_") else text
