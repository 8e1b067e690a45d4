"""A training set's ids and loss masks against TRL's own preparation, and clean sets for real chat models."""

import json
import shutil
from types import SimpleNamespace

import pytest

import tokcheck
from tests.conformance.conftest import require_modules
from tokcheck.api.inputs import open_model
from tokcheck.readers.examples import shape_row
from tokcheck.training.preparing import Preparer

MODELS = ("hf/llama-2", "hf/llama-3-8b", "hf/gemma-3", "hf/qwen3", "hf/mistral-7b-instruct-v0.3", "hf/phi-3-mini")
TEXTS = ("When does the ferry leave?", "At dawn, from the café.", " And\n\nback? 船 🚢", "By 18:30.")


def turns(*texts):
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


CHAT = turns(*TEXTS)
TOOL = {"type": "function", "function": {"name": "f", "description": "d", "parameters": {"type": "object"}}}
PLAIN_SHAPES = {
    "text": [{"text": text} for text in (*TEXTS, "a</s>", "a<|im_end|>")],
    "completion": [{"prompt": "Say: ", "completion": "yes"}, {"prompt": TEXTS[0], "completion": f" {TEXTS[1]}"}],
    "ids": [{"input_ids": [5, 6, 7]}],
    "labels": [{"input_ids": [5, 6, 7, 8], "labels": [-100, 6, -100, 8]}],
    "masks": [{"input_ids": [5, 6, 7], "completion_mask": [0, 1, 1], "assistant_masks": [1, 1, 0]}],
}
CHAT_SHAPES = {
    "messages": [{"messages": CHAT}, {"messages": CHAT[:2]}],
    "tools": [{"messages": CHAT[:2], "tools": [TOOL], "chat_template_kwargs": {"enable_thinking": False}}],
    "reasoning and nulls": [{"messages": [CHAT[0] | {"reasoning": None}, CHAT[1] | {"reasoning": "Let me see."}]}],
    "chat completion": [{"prompt": CHAT[:3], "completion": CHAT[3:]}],
    "ShareGPT": [{"conversations": [{"from": it["role"], "value": it["content"]} for it in CHAT]}],
}


def real_tokenizer(folder):
    require_modules("trl")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def prepared_by(trainer, tokenizer, rows, assistant_only=False):
    """Runs the trainer's own method, which needs no network."""
    from accelerate import PartialState
    from datasets import Dataset

    PartialState()
    state = SimpleNamespace(_tokenizer=tokenizer, chat_template=None, completion_only_loss=True)
    options = SimpleNamespace(
        dataset_num_proc=None,
        dataset_text_field="text",
        assistant_only_loss=assistant_only,
        max_length=None,
        shuffle_dataset=False,
    )
    # A stored set would be hashed together with the tokenizer at every step, which takes seconds.
    streamed = Dataset.from_list(rows).to_iterable_dataset()
    more = (False, None) if trainer.__name__ == "SFTTrainer" else ()
    return list(trainer._prepare_dataset(state, streamed, tokenizer, options, *more, "train"))


def ours(preparer, rows):
    return preparer.prepare([example for row in rows for example in shape_row(row).examples])


def labels(ids, spans):
    return [token if any(place in span for span in spans) else -100 for place, token in enumerate(ids)]


def hold_to_trl(folder):
    from trl import DPOTrainer, SFTTrainer

    tokenizer, preparer = real_tokenizer(folder), Preparer(open_model(folder))
    for name, rows in (PLAIN_SHAPES | (CHAT_SHAPES if tokenizer.chat_template else {})).items():
        expected = [(row["input_ids"], row["labels"]) for row in prepared_by(SFTTrainer, tokenizer, rows)]
        assert [(it.ids, labels(it.ids, it.trained)) for it in ours(preparer, rows)] == expected, name
    pairs = [{"prompt": "Say", "chosen": " yes", "rejected": " no"}, {"chosen": "Say yes", "rejected": "Say no"}]
    pairs += [{"chosen": CHAT[:2], "rejected": turns(TEXTS[0], "Never.")}] * bool(tokenizer.chat_template)
    for pair in pairs:
        [real] = prepared_by(DPOTrainer, tokenizer, [pair])
        expected = [
            (real["prompt_ids"] + real[side], len(real["prompt_ids"])) for side in ("chosen_ids", "rejected_ids")
        ]
        assert [(it.ids, it.trained[0].start) for it in ours(preparer, [pair])] == expected


@pytest.mark.parametrize("name", MODELS)
def test_ids_and_masks_are_trls(corpus, name):
    hold_to_trl(corpus / name)


def test_ids_follow_the_tokenizer_that_transformers_rebuilds(smollm2):
    hold_to_trl(smollm2)
    [row] = ours(Preparer(open_model(smollm2)), [{"text": "x ₁"}])
    assert row.ids[:-1] == real_tokenizer(smollm2).encode("x ₁")


@pytest.mark.parametrize("name", ["hf/llama-2", "hf/qwen3", "hf/phi-3-mini"])
def test_assistant_masks_are_trls(corpus, name, tmp_path):
    from trl import SFTTrainer

    folder = shutil.copytree(corpus / name, tmp_path / "model", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}{{ m.content }}"
        "{{ eos_token }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}\n{% endfor %}"
    )
    rows = CHAT_SHAPES["messages"]
    expected = [row["labels"] for row in prepared_by(SFTTrainer, real_tokenizer(folder), rows, assistant_only=True)]
    assert [labels(it.ids, it.assistant) for it in ours(Preparer(open_model(folder)), rows)] == expected


def test_a_clean_set_passes_for_every_chat_model(corpus):
    clean = [{"messages": CHAT}, {"prompt": CHAT[:1], "completion": CHAT[1:2]}, {"text": TEXTS[0]}]
    clean += [{"instruction": TEXTS[0], "output": TEXTS[1]}, {"chosen": CHAT[:2], "rejected": turns(TEXTS[0], "No.")}]
    folders = [it for kind in ("hf", "published") for it in sorted((corpus / kind).iterdir()) if it.is_dir()]
    chatting = [it for it in folders if (model := open_model(it)).main_template and model.purpose.may_chat]
    complaints = {}
    for folder in chatting:
        report = tokcheck.check(folder, data=clean)
        # The rows have several forms, which TRL would not take in one set.
        about_rows = (it for it in report.findings if it.rule.startswith("data-") and it.rule != "data-shape-refused")
        found = [it.message for it in about_rows if it.severity != "note"]
        complaints |= {folder.name: found} if found or not report.checked[0].data else {}
    assert len(chatting) > 10
    # This folder has Llama 3's template and none of its tokens, so its answers really end in no stop.
    config = json.loads((corpus / "hf/phi-3-small/tokenizer_config.json").read_bytes())
    assert "<|eot_id|>" in config["chat_template"]
    assert "<|eot_id|>" not in json.dumps(config["added_tokens_decoder"])
    assert list(complaints) == ["phi-3-small"]


def test_the_newest_trl_adds_no_second_bos_and_the_tokenizer_does(corpus):
    from trl import SFTTrainer

    tokenizer, rows = real_tokenizer(corpus / "hf/llama-2"), [{"text": "<s>a</s>"}]
    [prepared] = ours(Preparer(open_model(corpus / "hf/llama-2")), rows)
    assert prepared.ids == tokenizer.encode(rows[0]["text"])
    assert prepared.ids[1:] == prepared_by(SFTTrainer, tokenizer, rows)[0]["input_ids"]
