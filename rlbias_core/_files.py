"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO


def write_whole(path: Path, write: Callable[[BinaryIO], object], overwrite: bool = True) -> bool:
    """Write a draft, then give it its name in one step. Return False if the name is taken and must be left alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            draft.replace(path)
            return True
        return _claim(path, draft)
    finally:
        draft.unlink(missing_ok=True)


def _claim(path: Path, draft: Path) -> bool:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name is taken
    except OSError:
        if path.exists():
            return False
        draft.rename(path)  # exFAT and cloud drives have no links
    return True
