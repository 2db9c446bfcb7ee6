"""Text for a console that lacks some characters, as one in cp1252 or ASCII does."""

import sys
import unicodedata
from itertools import groupby

__all__ = ["for_console"]

SCRIPT_MARKS = {"<super>": "^", "<sub>": "_"}
SYMBOLS = {
    "−": "-",
    "–": "-",
    "—": "--",
    "×": "x",
    "·": "*",
    "⁄": "/",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "≈": "~",
    "→": "->",
    "←": "<-",
    "′": "'",
    "‘": "'",
    "’": "'",
    "“": '"',
    "”": '"',
    "‖": "||",
    "√": "sqrt",
    "∞": "inf",
    "∇": "grad ",
    "°": " deg",
    "λ": "lambda",  # Unicode's name for it lacks the b
    "Λ": "Lambda",
}


def for_console(text: str) -> str:
    """Spell out the characters that standard output cannot encode: γᵗ becomes gamma^t. The rest stay as they are."""
    pieces: list[str] = []
    for mark, characters in groupby(text, _script_mark):
        run = "".join(characters)
        if mark and not _fits(run):  # a power such as ⁻¹² takes one mark
            run = mark + unicodedata.normalize("NFKC", run)
        pieces += map(_spell, run)
    return "".join(pieces)


def _script_mark(character: str) -> str:
    kind, _, _ = unicodedata.decomposition(character).partition(" ")
    return SCRIPT_MARKS.get(kind, "")


def _fits(text: str) -> bool:
    try:
        text.encode(getattr(sys.stdout, "encoding", None) or "utf-8")  # a stream in memory has no encoding
    except UnicodeEncodeError:
        return False
    return True


def _spell(character: str) -> str:
    if _fits(character):
        return character
    if character in SYMBOLS:
        return SYMBOLS[character]
    if unicodedata.combining(character):  # an accent
        return ""
    parts = unicodedata.normalize("NFKD", character)
    if parts != character:
        return "".join(map(_spell, parts))
    name = unicodedata.name(character, f"U+{ord(character):04X}")
    if name.startswith("GREEK"):
        letter = name.split()[-1]
        return letter.capitalize() if character.isupper() else letter.lower()
    return f"[{name.lower()}]"
