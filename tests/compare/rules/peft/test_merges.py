"""A merge is held to its base plus its adapter. tests/conformance/test_merges.py has PEFT's and mlx-lm's own."""

import json

import numpy as np
import pytest

import tokcheck
from tests.compare.rules.weights.models import (
    LAYERS,
    WIDTH,
    converted,
    random_weights,
    write_folder,
    write_gguf,
    write_safetensors,
)
from tests.support import problems

RANK, SCALE = 4, 2.0
MODULES = [f"model.layers.{i}.{name}" for i in range(LAYERS) for name in ("self_attn.q_proj", "mlp.up_proj")]
_draw = np.random.default_rng(1)
FACTORS = {
    it: [_draw.normal(0, 0.05, shape).astype("f4") for shape in ((RANK, WIDTH), (WIDTH, RANK))] for it in MODULES
}
WEIGHTS = random_weights()


@pytest.fixture(params=["peft", "mlx"])
def adapter(request, tmp_path):
    base, folder = str(write_folder(tmp_path / "base", WEIGHTS)), tmp_path / "adapter"
    if request.param == "peft":
        config = {"peft_type": "LORA", "r": RANK, "lora_alpha": RANK * SCALE, "base_model_name_or_path": base}
        names, file = ("base_model.model.{}.lora_A.weight", "base_model.model.{}.lora_B.weight"), "adapter_model"
    else:
        config = {"fine_tune_type": "lora", "lora_parameters": {"rank": RANK, "scale": SCALE}, "model": base}
        names, file = ("{}.lora_a", "{}.lora_b"), "adapters"
    tensors = {name.format(module): it for module in MODULES for name, it in zip(names, FACTORS[module], strict=True)}
    folder.mkdir()
    (folder / "adapter_config.json").write_text(json.dumps(config))
    write_safetensors(
        folder / f"{file}.safetensors", {k: it.T if file == "adapters" else it for k, it in tensors.items()}
    )
    return folder


def merged(strength_of):
    changes = {f"{module}.weight": strength_of(module) * SCALE * b @ a for module, (a, b) in FACTORS.items()}
    return {name: it + changes.get(name, 0) for name, it in WEIGHTS.items()}


def test_the_adapter_fits_its_base(adapter):
    assert tokcheck.check(adapter).ok


def test_a_right_merge_passes_as_a_folder_and_quantized(adapter, tmp_path):
    weights = merged(lambda _: 1)
    for candidate in (
        write_folder(tmp_path / "m", weights),
        write_gguf(tmp_path / "m.gguf", converted(weights), kind="Q4_0"),
    ):
        report = tokcheck.compare(adapter, candidate)
        assert (problems(report), report.pairs[0].tensors.not_compared) == ([], ())


@pytest.mark.parametrize(
    ("strength_of", "words"),
    [(lambda module: "mlp" not in module, "5 tensors equal the base's"), (lambda _: 0.5, "times the adapter's change")],
)
def test_a_lost_or_weakened_change_shows_even_under_quantizing(adapter, tmp_path, strength_of, words):
    report = tokcheck.compare(adapter, write_gguf(tmp_path / "m.gguf", converted(merged(strength_of)), kind="Q4_0"))
    assert problems(report) == [("merge-differs", "error")]
    assert words in report.failing[0].message
