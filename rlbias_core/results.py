"""Result files: compressed ``.npz`` archives with no pickle.

The entry ``meta`` is JSON: the format version, the study's name, each arm's settings and seeds, and the package
versions. The entry ``K/NAME`` holds the measure NAME of the K-th arm, with one row for each seed.
"""

import json
import os
import uuid
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from rlbias_core._checks import Array

__all__ = ["FORMAT", "ResultError", "Study", "load", "save"]

FORMAT = 1


class ResultError(ValueError):
    """A result file that cannot be used as it is. The file is never changed."""


@dataclass(frozen=True)
class Study:
    """Runs of several arms. ``study[arm][measure]`` is an array with one row for each seed.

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
        overwrite: Whether to replace a file that is already there.
    """
    path = Path(path)
    if path.exists() and not overwrite:
        raise ResultError(f"{path} exists. Choose another path, or pass overwrite=True.")
    meta = {"format": FORMAT, "arms": list(study.arms)}
    meta |= {key: getattr(study, key) for key in ("name", "config", "seeds", "versions")}
    arrays: dict[str, Any] = {"meta": json.dumps(meta).encode()}
    arrays |= {f"{k}/{name}": a for k, arm in enumerate(study.arms.values()) for name, a in arm.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | Path) -> Study:
    """Read a study.

    Args:
        path: A file that ``save`` or a sweep wrote.

    Raises:
        ResultError: If the file is cut short, is not a result file, or has a newer format.
    """
    with Path(path).open("rb") as file:
        try:
            archive = np.lib.npyio.NpzFile(file)
            meta = json.loads(archive["meta"].item())
            if meta["format"] <= FORMAT:
                arms: dict[str, dict[str, Array]] = {label: {} for label in meta["arms"]}
                for key in archive.files:
                    index, _, name = key.partition("/")
                    if name:
                        arms[meta["arms"][int(index)]][name] = archive[key]
                return Study(
                    name=meta["name"], config=meta["config"], seeds=meta["seeds"], versions=meta["versions"], arms=arms
                )
        except (BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
            raise ResultError(
                f"{path} is truncated, damaged or not a result file ({error}). Move it away, and run again."
            ) from error
    raise ResultError(f"{path} has format {meta['format']}, newer than this release's {FORMAT}. Upgrade rlbias-core.")
