"""Converts the stored bytes of tensor rows to float32, and float32 back to bytes."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from tokcheck.model.errors import UnsupportedError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Bytes = NDArray[np.uint8]
    Floats = NDArray[np.float32]
    Flags = NDArray[np.bool_]
    Places = NDArray[np.int64]

FLOAT_SIZES = {"F64": 8, "F32": 4, "F16": 2, "BF16": 2}

_ALIAS = "_tokcheck_gguf"


def from_floats(type_name: str, data: Bytes) -> Floats:
    if type_name == "BF16":
        widened: Floats = (data.view("<u2").astype("u4") << 16).view("f4")
        return widened
    return data.view(f"<f{FLOAT_SIZES[type_name]}").astype("f4")


def to_floats(type_name: str, values: Floats) -> bytes:
    if type_name != "BF16":
        return values.astype(f"<f{FLOAT_SIZES[type_name]}").tobytes()
    bits = values.astype("f4").view("u4")
    return bytes(((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2").tobytes())  # a tie goes to the even value


def from_ggml(ggml_type: int, data: Bytes) -> Floats:
    quants = gguf_module("quants")
    try:
        values: Floats = quants.dequantize(data, quants.GGMLQuantizationType(ggml_type))
    except (ValueError, NotImplementedError) as error:
        raise UnsupportedError(f"the gguf package cannot decode tensors of type {ggml_type}") from error
    return values


def from_affine(bits: int, scale_type: str, codes: Bytes, scales: Bytes, biases: Bytes) -> Floats:
    """MLX packs codes lowest bit first, and gives each group a scale and a bias."""
    import numpy as np

    scale, bias = (from_floats(scale_type, plane)[:, :, None] for plane in (scales, biases))
    starts = np.arange(0, codes.shape[1] * 8, bits)
    padded = np.pad(codes, ((0, 0), (0, 1))).astype("u2")
    numbers = (padded[:, starts // 8] | padded[:, starts // 8 + 1] << 8) >> (starts % 8).astype("u2") & (1 << bits) - 1
    values: Floats = numbers.reshape(*scale.shape[:2], -1).astype("f4") * scale + bias
    return values


def from_scaled_int8(codes: Bytes, scales: Bytes) -> Floats:
    scale = from_floats("F32", scales)[:, :, None]
    values: Floats = codes.view("i1").reshape(*scale.shape[:2], -1).astype("f4") * scale
    return values


@cache
def gguf_module(name: str) -> ModuleType:
    """Imports one module of the `gguf` package without running the package's slow `__init__`."""
    if _ALIAS not in sys.modules:
        found = None if "gguf" in sys.modules else importlib.util.find_spec("gguf")
        package = ModuleType(_ALIAS)
        places = found.submodule_search_locations if found else importlib.import_module("gguf").__path__
        package.__path__ = list(places or ())
        sys.modules.setdefault(_ALIAS, package)
    return importlib.import_module(f"{_ALIAS}.{name}")
