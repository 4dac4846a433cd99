"""Finds the tensors of a checkpoint: one safetensors file, an index of shards, or a folder with either."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath

import numpy as np

from opweave.errors import FileError
from opweave.files.atomic import AnyPath
from opweave.files.tensors import TensorFile, open_regular, open_tensors

MAX_INDEX = 100_000_000  # bytes
# The first group that matches anything in a folder decides.
_PATTERNS = (
    ("model.safetensors", "model.safetensors.index.json"),
    ("*.safetensors.index.json",),
    ("*.safetensors",),
)


class Checkpoint:
    """A shard is opened when one of its tensors is first read, and stays open until `stack` closes."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self._path, self._stack = path, stack
        self._open: dict[Path, TensorFile] = {}
        self.metadata: dict[str, str] = {}
        if path.suffix.lower() == ".json":
            self.shards = _listed_in(path)  # by the tensor's name
        else:
            file = self._open[path] = stack.enter_context(open_tensors(path))
            self.shards, self.metadata = dict.fromkeys(file.keys, path), file.metadata

    def read(self, name: str) -> np.ndarray:
        shard = self.shards[name]
        if shard not in self._open:
            if not shard.is_file():
                raise FileError(f"{self._path} has {name!r} in the shard {shard}, which is missing")
            self._open[shard] = self._stack.enter_context(open_tensors(shard))
        if name not in self._open[shard].keys:
            raise FileError(f"{self._path} has {name!r} in the shard {shard}, which lacks it")
        return self._open[shard].read(name)


@contextmanager
def open_checkpoint(path: AnyPath) -> Iterator[Checkpoint]:
    with ExitStack() as stack:
        yield Checkpoint(_main_file(Path(path)) if Path(path).is_dir() else Path(path), stack)


def _main_file(folder: Path) -> Path:
    names = sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))
    for patterns in _PATTERNS:
        found = [name for name in names if any(map(PurePath(name).match, patterns))]
        if len(found) == 1:
            return folder / found[0]
        if found:
            raise FileError(
                f"{folder} has no single checkpoint, but {', '.join(found[:5])}{', ...' * (len(found) > 5)}: "
                "give the path of one file, or of the index of the shards"
            )
    raise FileError(f"{folder} has no .safetensors file, and no .safetensors.index.json")


def _listed_in(index: Path) -> dict[str, Path]:
    with open_regular(index) as file:
        if index.stat().st_size > MAX_INDEX:
            raise FileError(f"{index} is larger than the {MAX_INDEX:,} bytes that an index may be")
        try:
            document = json.load(file)
        except (ValueError, RecursionError) as error:
            raise FileError(f"{index} is cut short, damaged, or no JSON ({error})") from None
    listed = document.get("weight_map") if isinstance(document, dict) else None
    if not isinstance(listed, dict) or not all(isinstance(shard, str) for shard in listed.values()):
        raise FileError(f"{index} is no index of shards: it lacks a weight_map from tensors to file names")
    # Only names are checked: a download cache's files are links that lead out of their folder.
    for shard in dict.fromkeys(listed.values()):
        if PurePath(shard).is_absolute() or ".." in PurePath(shard).parts:
            raise FileError(f"{index} names the shard {shard!r}, which lies outside its folder")
    return {name: index.parent / shard for name, shard in listed.items()}
