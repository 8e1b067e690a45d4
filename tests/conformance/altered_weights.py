"""Copies of a model with other weights."""

import shutil
import sys
from pathlib import Path

import gguf

from tests.conformance.conftest import cached, digest, require_modules, run
from tests.support import copy_folder


def to_mlx(folder, *arguments):
    require_modules("mlx_lm")
    entry = Path("mlx", digest(list(folder.iterdir()), *arguments), "model")
    command = sys.executable, "-m", "mlx_lm", "convert", "--hf-path", folder, *arguments
    return cached(entry, lambda target: run(*command, "--mlx-path", target))


def with_tensors(folder, target, change, **config):
    """A copy in which each tensor is `change(name, tensor)`."""
    from safetensors import safe_open
    from safetensors.torch import save_file

    copy = copy_folder(folder, target, {"config.json": lambda old: old.update(config)})
    with safe_open(folder / "model.safetensors", "pt") as file:
        tensors = {name: change(name, file.get_tensor(name)).contiguous() for name in file.keys()}  # noqa: SIM118
        save_file(tensors, copy / "model.safetensors", file.metadata())
    return copy


def unpermute(matrix, heads):
    return matrix.reshape(heads, -1, 2, matrix.shape[1]).swapaxes(1, 2).reshape(matrix.shape)


def with_gguf_tensor(file, target, name, change):
    """A copy in which the stored rows of one tensor are `change(rows)`."""
    [tensor] = [it for it in gguf.GGUFReader(shutil.copyfile(file, target), "r+").tensors if it.name == name]
    tensor.data[:] = change(tensor.data.copy())
    return target
