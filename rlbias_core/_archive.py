"""Named arrays in a compressed ``.npz`` file, written whole and read whole."""

import io
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from rlbias_core._checks import Array

__all__ = ["read_arrays", "write_arrays"]

END_RECORD = b"PK\x05\x06"  # starts the 22 bytes that close a zip file
MAX_COUNT = 0xFFFF  # the most entries that they can state


def write_arrays(path: Path, arrays: Mapping[str, Any], overwrite: bool) -> bool:
    """Write a draft, then give it its name in one step. Return False if the name is taken and must be left alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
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


def read_arrays(content: bytes) -> dict[str, Array]:
    """Return every array of an archive, or raise.

    ``numpy.load`` would not do: it can stop before an entry's checksum, and a damaged directory hides entries from it.
    """
    arrays = {}
    with ZipFile(io.BytesIO(content)) as archive:
        for entry in archive.infolist():
            checked = io.BytesIO(archive.read(entry))
            arrays[entry.filename.removesuffix(".npy")] = np.lib.format.read_array(checked, allow_pickle=False)
    end = content.rindex(END_RECORD, 0, len(content) - 18)
    stated = int.from_bytes(content[end + 10 : end + 12], "little")
    if stated != min(len(arrays), MAX_COUNT):
        raise BadZipFile(f"it lists {len(arrays)} of its {stated} entries")
    return arrays
