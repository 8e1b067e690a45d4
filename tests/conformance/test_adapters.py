"""Adapters made by the real PEFT get the verdict that loading, running and converting them gives."""

import json
import subprocess
import sys

import numpy as np
import pytest

import tokcheck
from scripts import tiny_networks
from tests.compare.rules.peft.test_adapter_rules import SETTINGS
from tests.conformance import every_network
from tests.conformance.conftest import require_modules
from tests.conformance.tiny_models import run_converter, tiny_gguf, tiny_model
from tests.support import copy_folder, problems

ROWS, NEW = 704, ["<|ask|>", "<|done|>"]
NEW_IDS = [ROWS, ROWS + 1]
BOTH = ["embed_tokens", "lm_head"]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|ask|>{{ m.role }}\n{{ m.content }}<|done|>{% endfor %}"
    "{% if add_generation_prompt %}<|ask|>assistant\n{% endif %}"
)


@pytest.fixture(autouse=True)
def _needs_peft():
    require_modules("peft")


def load(base):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(base)


def make(target, base, tokens=(), rows=None, save="auto", tokenizer=True, template=None, **settings):
    """Saves an adapter whose trainable parameters have all moved, and returns the model that it was saved from."""
    import peft
    import torch
    from transformers import AutoTokenizer

    torch.manual_seed(0)
    model, words = load(base), AutoTokenizer.from_pretrained(base)
    words.add_tokens(list(tokens), special_tokens=True)
    if template:
        words.chat_template, words.eos_token = template, NEW[1]
    if rows:
        model.resize_token_embeddings(rows)
    settings = {"r": 4, "target_modules": ["q_proj", "v_proj"], "task_type": "CAUSAL_LM", **settings}
    model = peft.get_peft_model(model, peft.LoraConfig(**settings)).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight) * 0.05 * weight.requires_grad)
    model.save_pretrained(target, save_embedding_layers=save)
    if tokenizer:
        words.save_pretrained(target)
    return model


def logits(model, ids):
    import torch

    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0]


def fails(action):
    try:
        action()
    except (RuntimeError, IndexError, ValueError, AssertionError):
        return True
    return False


def found(report, prefix):
    return {rule: severity for rule, severity in problems(report) if rule.startswith(prefix)}


GROWN = {"tokens": NEW, "rows": ROWS + 2}
UNSAVED = {**GROWN, "save": False}
RECIPES = {
    "plain": {},
    "no tokenizer": {"tokenizer": False},
    "not resized": {"tokens": NEW},
    "resized": GROWN,
    "resized, not saved": UNSAVED,
    "resized, no tokenizer": {**GROWN, "tokenizer": False},
    "padded": {"tokens": NEW, "rows": ROWS + 8},
    "both copied": {**UNSAVED, "modules_to_save": BOTH},
    "embedding copied": {**UNSAVED, "modules_to_save": ["embed_tokens"]},
    "embedding copied, auto": {**GROWN, "modules_to_save": ["embed_tokens"]},
    "embedding copied and tied": {**UNSAVED, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    "output copied": {**UNSAVED, "modules_to_save": ["lm_head"]},
    "trainable tokens": {**UNSAVED, "trainable_token_indices": NEW_IDS},
    "trainable tokens, auto": {**GROWN, "trainable_token_indices": NEW_IDS},
    "trainable in both": {**UNSAVED, "trainable_token_indices": dict.fromkeys(BOTH, NEW_IDS)},
    "one trainable token": {**UNSAVED, "trainable_token_indices": NEW_IDS[1:]},
    "targeted": {**GROWN, "target_modules": ["q_proj", *BOTH]},
    "targeted, not saved": {**UNSAVED, "target_modules": ["q_proj", *BOTH]},
}


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("recipe", RECIPES)
def test_rows_are_judged_as_peft_loads_them(tmp_path, recipe, tied):
    import peft
    import torch

    base, settings = tiny_model("llama", tie_word_embeddings=tied), RECIPES[recipe]
    trained = make(tmp_path, base, **settings)
    ids = [1, 300, *NEW_IDS[: len(settings.get("tokens", ()))]]
    report = tokcheck.check(tmp_path)
    verdict = found(report, "adapter-")
    assert not [skip for skip in report.skipped if skip.rule.startswith("adapter-")]
    assert {rule for rule, severity in problems(report) if severity == "error"} <= verdict.keys()

    def reloaded(rows=None):
        torch.manual_seed(1)
        model = load(base)
        model.resize_token_embeddings(rows, mean_resizing=False)
        return peft.PeftModel.from_pretrained(model, tmp_path)

    assert ("adapter-needs-resize" in verdict) == fails(reloaded)
    if "adapter-needs-resize" in verdict:
        is_refused = fails(lambda: peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path))
        assert verdict["adapter-needs-resize"] == ("error" if is_refused else "warning")
    resize = next((it.evidence["adapter"] for it in report.findings if it.rule == "adapter-needs-resize"), None)
    model = reloaded(resize)
    assert ("adapter-rows-missing" in verdict) == fails(lambda: logits(model, ids))
    if "adapter-rows-missing" not in verdict:
        is_same = torch.allclose(logits(model, ids), logits(trained, ids), atol=1e-5)
        assert ("adapter-rows-unsaved" in verdict) != is_same


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"modules_to_save": BOTH},
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        {"trainable_token_indices": NEW_IDS},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
    ],
    ids=str,
)
def test_a_stop_is_called_untrained_when_training_cannot_move_its_output_row(tmp_path, settings, tied):
    import torch

    base = load(tiny_model("llama", tie_word_embeddings=tied))
    base.resize_token_embeddings(ROWS + 2)
    with torch.no_grad():
        base.get_input_embeddings().weight[ROWS:] = base.get_output_embeddings().weight[ROWS:] = 0
    copy_folder(tiny_model("llama"), tmp_path / "base")
    base.save_pretrained(tmp_path / "base")
    trained = make(tmp_path / "adapter", tmp_path / "base", NEW, template=TEMPLATE, **settings)
    is_frozen = not logits(trained, [1, 300])[:, ROWS + 1].any()
    verdict = found(tokcheck.check(tmp_path / "adapter"), "adapter-")
    assert (verdict.get("adapter-token-untrained") == "error") == is_frozen


@pytest.mark.parametrize("settings", [*(settings for settings, _ in SETTINGS), "utf-8-sig", "no peft_type"], ids=str)
def test_a_config_is_damaged_if_peft_refuses_it_or_ignores_tensors(tmp_path, settings):
    import peft

    base, path = tiny_model("llama"), tmp_path / "adapter_config.json"
    trained = make(tmp_path, base, target_modules=["q_proj"])
    config = json.loads(path.read_text()) | (settings if isinstance(settings, dict) else {})
    if settings == "no peft_type":
        del config["peft_type"]
    path.write_text(json.dumps(config), "utf-8-sig" if settings == "utf-8-sig" else "utf-8")
    try:
        loaded = peft.PeftModel.from_pretrained(load(base), tmp_path).state_dict()
    except (RuntimeError, TypeError, ValueError, KeyError):
        loaded = {}
    is_whole = all(name in loaded for name in trained.state_dict() if "lora_" in name)
    assert ("adapter-damaged" in found(tokcheck.check(tmp_path), "adapter-")) != is_whole
    if not is_whole and tokcheck.fix(tmp_path, in_place=True, unsafe=True).edits:
        mended = peft.PeftModel.from_pretrained(load(base), tmp_path)
        assert logits(mended, [1, 5, 9]).equal(logits(trained, [1, 5, 9]))


OTHER_BASES = {
    "same": ("llama", {}),
    "same shapes": ("mistral", {}),
    "wider": ("llama", {"hidden_size": 128}),
    "more heads": ("llama", {"num_key_value_heads": 4}),
    "shallower": ("llama", {"num_hidden_layers": 1}),
    "deeper": ("llama", {"num_hidden_layers": 3}),
    "fused": ("phi3", {}),
}


@pytest.mark.parametrize("other", OTHER_BASES)
def test_another_base_is_one_that_peft_refuses_or_fills_in_part(tmp_path, other):
    import peft
    from safetensors.torch import load_file

    make(tmp_path, tiny_model("llama"), tokenizer=False)
    base = tiny_model(OTHER_BASES[other][0], **OTHER_BASES[other][1])
    loaded = []
    is_refused = fails(lambda: loaded.append(peft.PeftModel.from_pretrained(load(base), tmp_path)))
    saved = load_file(tmp_path / "adapter_model.safetensors").keys()
    is_partial = not is_refused and peft.get_peft_model_state_dict(loaded[0]).keys() != saved
    findings = [it for it in tokcheck.compare(base, tmp_path).findings if it.rule == "adapter-base-mismatch"]
    assert bool(findings) == (is_refused or is_partial)
    assert any("does not load" in it.message for it in findings) == is_refused


@pytest.mark.parametrize("model_type", ["llama", "gemma2", "phi3", "mixtral", "qwen2"])
def test_a_healthy_adapter_on_every_linear_layer_passes(tmp_path, model_type):
    make(tmp_path, tiny_model(model_type), tokenizer=False, target_modules="all-linear")
    report = tokcheck.check(tmp_path)
    assert found(report, "adapter-") == {}
    assert not [skip for skip in report.skipped if skip.rule.startswith("adapter-")]


def convert(adapter, base):
    """The GGUF, or None if the converter stops."""
    target = adapter.parent / "lora.gguf"
    try:
        run_converter("convert_lora_to_gguf.py", adapter, "--base", base, "--outfile", target)
    except (SystemExit, ValueError, NotImplementedError, AssertionError):
        return None
    return target


RUN_LORA = """
import json, sys, llama_cpp
model, lora, ids = sys.argv[1:]
engine = llama_cpp.Llama(model, lora_path=lora, n_ctx=32, logits_all=True, verbose=False)
engine.eval(json.loads(ids))
print(engine.scores[engine.n_tokens - 1].tolist())
"""


def in_llama_cpp(model, lora, ids):
    """The last position's logits, or None if the adapter does not run. That ends the process, so a child tries."""
    done = subprocess.run([sys.executable, "-c", RUN_LORA, model, lora, str(ids)], capture_output=True, text=True)
    assert done.returncode <= 0, done.stderr
    return None if done.returncode else np.array(json.loads(done.stdout))


CONVERSIONS = {
    "plain": {},
    "all linear": {"target_modules": "all-linear"},
    "ranks": {"rank_pattern": {"q_proj": 2}},
    "alphas": {"alpha_pattern": {"v_proj": 64}},
    "rslora": {"use_rslora": True},
    "dora": {"use_dora": True},
    "bias": {"lora_bias": True},
    "norms": {"modules_to_save": ["input_layernorm", "norm"]},
    "copied": {"modules_to_save": BOTH},
    "resized": GROWN,
    "trainable tokens": {"trainable_token_indices": [5]},
    "embedding": {"target_modules": ["embed_tokens"]},
    "output": {"target_modules": ["lm_head"]},
    "both": {"target_modules": BOTH},
    "both, resized": {**GROWN, "target_modules": BOTH},
    "tied output": {"target_modules": ["lm_head"], "tied": True},
    "tied embedding": {"target_modules": ["embed_tokens"], "tied": True},
    "gemma output": {"target_modules": ["v_proj", "lm_head"], "save": False, "model_type": "gemma"},
}


@pytest.mark.parametrize("recipe", CONVERSIONS)
def test_the_converter_stops_or_drops_as_predicted(tmp_path, recipe):
    require_modules("llama_cpp")
    settings, adapter, ids = dict(CONVERSIONS[recipe]), tmp_path / "adapter", [1, 300, 400, 500]
    model_type = settings.pop("model_type", "llama")
    base = tiny_model(model_type, tie_word_embeddings=settings.pop("tied", model_type == "gemma"))
    trained = make(adapter, base, **settings)
    verdict, lora = found(tokcheck.check(adapter), "lora-"), convert(adapter, base)
    assert ("lora-converter-stops" in verdict) == (lora is None)
    if lora is None:
        return
    model = tiny_gguf(base, "--outtype", "f32")
    theirs, ours = in_llama_cpp(model, lora, ids), logits(trained, ids)[-1].numpy()
    assert ("adapter-base-mismatch" in found(tokcheck.compare(model, lora), "adapter-")) == (theirs is None)
    assert ("lora-converter-drops" in verdict) == (theirs is None or abs(theirs - ours).max() > 0.01)


def test_the_converter_stops_on_a_base_that_bitsandbytes_quantized(tmp_path):
    make(tmp_path / "adapter", tiny_model("llama"))
    quantized = {"config.json": lambda config: config.update(quantization_config={"quant_method": "bitsandbytes"})}
    base = copy_folder(tiny_model("llama"), tmp_path / "base", quantized)
    verdict = found(tokcheck.compare(base, tmp_path / "adapter"), "lora-")
    assert ("lora-converter-stops" in verdict) == (convert(tmp_path / "adapter", base) is None)


@pytest.mark.parametrize("other", ["same", "same shapes", "wider", "shallower", "fused"])
def test_a_lora_gguf_fits_the_bases_on_which_llama_cpp_loads_it(tmp_path, other):
    require_modules("llama_cpp")
    make(tmp_path / "adapter", tiny_model("llama"))
    lora = convert(tmp_path / "adapter", tiny_model("llama"))
    folder = tiny_model(OTHER_BASES[other][0], **OTHER_BASES[other][1])
    model = tiny_gguf(folder, "--outtype", "f32")
    expected = [("adapter-base-mismatch", "error")] * (in_llama_cpp(model, lora, [1]) is None)
    assert problems(tokcheck.compare(model, lora)) == problems(tokcheck.compare(folder, lora)) == expected


@pytest.mark.parametrize("forgets_stop", [False, True])
def test_a_merged_fine_tune_is_judged_by_its_harm(smollm2, tmp_path, forgets_stop):
    import torch
    from transformers import AutoTokenizer

    model, tokenizer = load(smollm2), AutoTokenizer.from_pretrained(smollm2)
    tokenizer.add_tokens(NEW, special_tokens=True)
    tokenizer.add_tokens(["tokcheck"])
    tokenizer.chat_template = TEMPLATE.removeprefix("{{ bos_token }}")
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with torch.no_grad():  # as training would leave them
        model.get_input_embeddings().weight[-3:] = model.get_input_embeddings().weight[1000:1003]
    if not forgets_stop:
        tokenizer.eos_token = NEW[1]
        model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert (json.loads((tmp_path / "generation_config.json").read_text())["eos_token_id"] == 2) == forgets_stop
    report = tokcheck.compare(smollm2, tmp_path, base=True)
    # These are about how transformers 5 saves any SmolLM2, and not about the additions.
    by_saving = {"split-mismatch", "needs-transformers-5", "class-replaces-pipeline", "rope-parameters-unread"}
    left = [(rule, severity) for rule, severity in problems(report) if rule not in by_saving or severity == "error"]
    assert left == [("turn-end-not-stop", "error")] * forgets_stop


@pytest.mark.parametrize(
    ("name", "root"),
    [
        *(("Qwen2VLForConditionalGeneration", it) for it in ("model.language_model.layers", "model.layers")),
        *(("Gemma3ForConditionalGeneration", it) for it in ("model.language_model.layers", "model.layers")),
        ("Gemma3ForConditionalGeneration", "language_model.model.layers"),
    ],
)
def test_names_are_called_foreign_only_if_peft_finds_none_of_them(name, root, tmp_path):
    import peft
    import torch
    import transformers
    from safetensors.torch import load_file, save_file

    base, options = tmp_path / "base", tiny_networks.Options(False, False, False)
    tiny_networks.save_tiny(name, every_network.SIZES, options, base, every_network.noise)
    config = peft.LoraConfig(r=2, target_modules=r".*language_model.*\.q_proj")
    peft.get_peft_model(getattr(transformers, name).from_pretrained(base), config).save_pretrained(tmp_path / "adapter")
    file = tmp_path / "adapter/adapter_model.safetensors"
    save_file(
        {k.replace("model.language_model.layers", root): torch.ones_like(it) for k, it in load_file(file).items()}, file
    )
    loaded = peft.PeftModel.from_pretrained(getattr(transformers, name).from_pretrained(base), file.parent)
    is_applied = any(bool(it.any()) for key, it in loaded.named_parameters() if "lora_B" in key)
    is_reported = any("bare base" in it.message for it in tokcheck.check(file.parent).findings)
    # Gemma 3 also has a class for its text alone, in which `model.layers` is right.
    assert is_reported == (not is_applied and (name[:5], root) != ("Gemma", "model.layers"))
    if is_reported:
        tokcheck.fix(file.parent, output=tmp_path / "mended")
        loaded = peft.PeftModel.from_pretrained(getattr(transformers, name).from_pretrained(base), tmp_path / "mended")
        assert all(bool(it.all()) for key, it in loaded.named_parameters() if "lora_B" in key)
