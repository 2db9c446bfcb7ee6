"""Result files: compressed ``.npz`` archives with no pickle.

The entry ``meta`` is JSON: the format version, the study's name, each arm's settings and seeds, the package versions
and, optionally, the names of the other entries. The entry ``K/NAME`` holds the measure NAME of the K-th arm, with one
row for each seed.
"""

import io
import json
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from rlbias_core._checks import Array
from rlbias_core._files import write_whole
from rlbias_core._storable import as_json, as_measures

__all__ = ["FORMAT", "STORED", "ResultError", "Study", "load", "save"]

FORMAT = 1
END_RECORD = b"PK\x05\x06"  # starts the 22 bytes that close a zip file
MAX_COUNT = 0xFFFF  # the most entries that they can state

STORED = Path(__file__).parent / "stored"
"""The folder of the book's studies, which come with the package: ``load(STORED / "escapes.npz")``."""


class ResultError(ValueError):
    """A result file that cannot be used as it is. The file is never changed."""


@dataclass(frozen=True)
class Study:
    """The runs of several arms, or experimental conditions. ``study[arm][measure]`` has one row for each seed.

    Attributes:
        name: The protocol that made it.
        config: Each arm's settings.
        seeds: Each arm's seeds.
        versions: The packages, and the device, that made it.
        arms: Each arm's measures.
    """

    name: str
    config: dict[str, dict[str, Any]]
    seeds: dict[str, list[int]]
    versions: dict[str, str]
    arms: dict[str, dict[str, Array]]

    def __getitem__(self, arm: str) -> dict[str, Array]:
        return self.arms[arm]


def save(path: str | Path, study: Study, *, overwrite: bool = False) -> None:
    """Write a study atomically: the file is either whole or absent.

    Args:
        path: The file. Its folder is made if need be.
        study: What to write.
        overwrite: Whether to replace a file that is already there. If not, one of two writers at once is refused.

    Raises:
        ValueError: If a setting or a measure would not come back as it is, such as NaN among the settings.
    """
    path = Path(os.path.expanduser(path))
    meta = {key: as_json(key, getattr(study, key)) for key in ("name", "config", "seeds", "versions")}
    meta["format"] = FORMAT
    meta["arms"] = list(as_json("arms", dict.fromkeys(study.arms)))
    arrays = {}
    for index, (arm, measures) in enumerate(study.arms.items()):
        for name, array in as_measures(f"arm {arm!r}", measures).items():
            arrays[f"{index}/{name}"] = array
    meta["entries"] = list(arrays)
    entries: dict[str, Any] = {"meta": json.dumps(meta).encode()} | arrays
    if not write_whole(path, partial(np.savez_compressed, allow_pickle=False, **entries), overwrite):
        raise ResultError(f"{path} exists. Choose another path, or pass overwrite=True.")


def load(path: str | Path) -> Study:
    """Read a study: all of it, or none.

    Args:
        path: A file that ``save`` or a sweep wrote.

    Raises:
        ResultError: If the file is cut short, is damaged, is not a result file, or has a newer format.
    """
    path = Path(os.path.expanduser(path))
    content = path.read_bytes()
    try:
        arrays = read_arrays(content)
        meta = json.loads(arrays.pop("meta").item())
        if meta["format"] <= FORMAT:
            return _study(meta, arrays)
    except MemoryError:  # sizes are believed only after their checksum, so the file is not at fault
        raise
    except Exception as error:  # zipfile and each of its codecs fail in their own way
        raise ResultError(
            f"{path} is truncated, damaged or not a result file ({error}). Move it away, and run again."
        ) from error
    raise ResultError(
        f"{path} has format {meta['format']}, newer than this release's {FORMAT}. Open it with the code that wrote it."
    )


def _study(meta: dict[str, Any], arrays: dict[str, Array]) -> Study:
    if missing := set(meta.get("entries", ())) - set(arrays):
        raise LookupError(f"it lacks the entry {min(missing)!r}")
    arms: dict[str, dict[str, Array]] = {arm: {} for arm in meta["arms"]}
    for entry, array in arrays.items():
        index, slash, name = entry.partition("/")
        if slash:
            arms[meta["arms"][int(index)]][name] = array
    return Study(name=meta["name"], config=meta["config"], seeds=meta["seeds"], versions=meta["versions"], arms=arms)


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
