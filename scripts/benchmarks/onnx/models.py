"""The models' files, and feeds for them."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.peak import cores


class Model(NamedTuple):
    file: Callable[[Path], Path]  # from a folder that it may write to
    feeds: Callable[[int, int], dict[str, np.ndarray]]  # from the batch size, and the length or image size
    sizes: tuple[tuple[int, int], ...]


def _minilm(_folder: Path) -> Path:
    hub = importlib.import_module("huggingface_hub")
    return Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def _sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """All but the first are padded."""
    rng = np.random.default_rng(0)
    lengths = np.append(length, rng.integers(length // 2, length, batch - 1))
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    words = rng.integers(1000, 30000, (batch, length)) * mask
    return {"input_ids": words, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}


def piper(_folder: Path) -> Path:
    hub = importlib.import_module("huggingface_hub")
    return Path(hub.hf_hub_download("rhasspy/piper-voices", "en/en_GB/cori/high/en_GB-cori-high.onnx"))


def phonemes(length: int, *, noise: bool = True) -> dict[str, np.ndarray]:
    """A sentence for Piper, with a blank between its phonemes."""
    ids = np.random.default_rng(length).integers(14, 60, (1, length)) * (np.arange(length) % 2)
    scales = [0.667, 1, 0.8] if noise else [0, 1, 0]
    return {"input": ids, "input_lengths": np.array([length]), "scales": np.array(scales, np.float32)}


def _resnet(folder: Path) -> Path:
    importlib.import_module("benchmarks.onnx.resnet").export(path := folder / "resnet18.onnx")
    return path


def _images(batch: int, size: int) -> dict[str, np.ndarray]:
    return {"images": np.random.default_rng(0).standard_normal((batch, 3, size, size), np.float32)}


def session_for(path: Path) -> Any:
    runtime = importlib.import_module("onnxruntime")
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = cores()  # by default it counts the machine's, not the process's
    return runtime.InferenceSession(str(path), settings, providers=["CPUExecutionProvider"])


MODELS = {
    "minilm": Model(_minilm, _sentences, ((1, 16), (1, 128), (8, 64), (32, 128))),
    "resnet18": Model(_resnet, _images, ((1, 224), (16, 224))),
}
