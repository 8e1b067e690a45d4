"""How much of a weight each way of storing it loses. docs/reference/weights.md gives the limits."""

from __future__ import annotations

from tokcheck.runtimes.network.tensors import StoredTensor

# Assumed for a server that does not say, and for a quantization that tokcheck cannot read.
UNKNOWN_BITS = 4.0
# A float's precision is that of its mantissa, relative to each value and not to the largest of a block.
_FLOAT_BITS = {"F32": 16.0, "F16": 16.0, "BF16": 10.0, "F8_E4M3": 5.5, "F8_E5M2": 4.5}
# Any float may have passed through bfloat16 once.
_FLOAT_NOISE = {"F64": 0.002, "F32": 0.002, "F16": 0.002, "BF16": 0.004}
_MOST_NOISE = 0.8


def bits_of(tensor: StoredTensor) -> float:
    if tensor.type_name in _FLOAT_BITS:
        return _FLOAT_BITS[tensor.type_name]
    return 8 * tensor.row_bytes / tensor.width if tensor.decode else UNKNOWN_BITS


def noise_of(tensor: StoredTensor) -> float:
    """The largest relative error that storing a tensor in this type explains."""
    if tensor.type_name in _FLOAT_NOISE:
        return _FLOAT_NOISE[tensor.type_name]
    # Wider scales make a format larger, and hardly more exact.
    bits = min(bits_of(tensor), 8 * tensor.planes[0].row_bytes / tensor.width + 0.5)
    return min(0.01 + 6 * 2**-bits, _MOST_NOISE)


def least_value_of(tensor: StoredTensor) -> float:
    """Smaller values may be lost altogether, because a block's scale is a float16."""
    return 1e-7 if tensor.type_name in _FLOAT_NOISE else 2e-4
