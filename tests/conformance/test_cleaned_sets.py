"""The real TRL fails on the sets that we warn of, trains on their cleaned copies, and bears out our advice."""

import gzip
import json
import math

import pyarrow
import pytest
from pyarrow import parquet

import tokcheck
from tests.compare.rules.training.sets import ASKED, CHAT, DROPPED, MENDED, SHAPE, SOUND, WRITES_TOOLS, calling, said
from tests.compare.rules.training.test_cleaning import BAD, FORMATS, RENAMED, lines
from tests.conformance.conftest import require_modules
from tests.support import FIXTURES, copy_folder, problems

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    require_modules("trl")
    from transformers import LlamaConfig, LlamaForCausalLM

    folder = copy_folder(FIXTURES / "bpe", tmp_path_factory.mktemp("model"), {"chat_template.jinja": WRITES_TOOLS})
    config = LlamaConfig(vocab_size=640, bos_token_id=633, eos_token_id=636, tie_word_embeddings=True, **SIZES)
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder


def loaded(path, builder="json", **options):
    from datasets import load_dataset

    return load_dataset(builder, data_files=str(path), split="train", cache_dir=str(path.parent / "cache"), **options)


def trainer_for(model, rows, tmp_path, lora=None, **options):
    import trl
    from transformers import AutoTokenizer

    kind = "DPO" if "chosen" in rows.column_names else "SFT"
    options = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", **options}
    return getattr(trl, f"{kind}Trainer")(
        str(model),
        args=getattr(trl, f"{kind}Config")(str(tmp_path / "run"), **options),
        train_dataset=rows,
        processing_class=AutoTokenizer.from_pretrained(model),
        peft_config=lora,
    )


def assert_trains(model, rows, tmp_path, **options):
    trainer = trainer_for(model, rows, tmp_path, **options)
    assert len(trainer.train_dataset) == len(rows)
    assert 0 < trainer.train().training_loss < math.inf
    return trainer


def about_data(report):
    return [it for it in problems(report) if it[0].startswith("data-")]


SETS = {name: (rule, rows) for name, (rule, rows, _) in MENDED.items()}
SETS |= {name: (rule, [SOUND, row, SOUND]) for name, (rule, row) in DROPPED.items()}
# TRL raises no error here, and leaves a text without its EOS.
GOES_ON_WRONGLY = ("text beside a completion", "another form")


@pytest.mark.parametrize("name", SETS)
def test_trl_trains_on_the_cleaned_copy(model, tmp_path, name):
    rule, rows = SETS[name]
    (tmp_path / "a.jsonl").write_bytes(lines(rows))
    if rule == SHAPE and name not in GOES_ON_WRONGLY:
        with pytest.raises(Exception):  # noqa: B017
            assert_trains(model, loaded(tmp_path / "a.jsonl"), tmp_path)
    tokcheck.fix(model, data=tmp_path / "a.jsonl", output=tmp_path / "b.jsonl", unsafe=True)
    trainer = assert_trains(model, loaded(tmp_path / "b.jsonl"), tmp_path)
    assert about_data(tokcheck.check(model, data=trainer)) == []


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.endswith((".lz4", ".zst"))])
def test_datasets_loads_the_copy_in_each_format(model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(FORMATS[name][0]([SOUND, BAD, RENAMED]))
    tokcheck.fix(model, data=name, output=(clean := tmp_path / f"clean-{name}"), unsafe=True)
    builder = clean.suffix[1:] if clean.suffix in (".parquet", ".arrow") else "json"
    rows = loaded(clean, builder, **({"field": "data"} if name == "wrapped.json" else {}))
    assert rows.to_list() == [SOUND] * 2
    assert_trains(model, rows, tmp_path)


def test_a_folder_a_table_and_calls_in_parquet(model, tmp_path):
    from datasets import load_dataset

    (tmp_path / "set").mkdir()
    (tmp_path / "set/train.jsonl.gz").write_bytes(gzip.compress(lines([RENAMED, BAD])))
    (tmp_path / "set/valid.jsonl").write_bytes(lines([RENAMED]))
    tokcheck.fix(model, data=tmp_path / "set", output=tmp_path / "clean", unsafe=True)
    splits = load_dataset(str(tmp_path / "clean"), cache_dir=str(tmp_path / "cache"))
    assert {name: rows.to_list() for name, rows in splits.items()} == {"train": [SOUND], "validation": [SOUND]}
    (tmp_path / "a.csv").write_text('talk\n"' + json.dumps(CHAT).replace('"', '""') + '"\n')
    tokcheck.fix(model, data=tmp_path / "a.csv", data_field="talk", output=tmp_path / "b.jsonl")
    assert_trains(model, loaded(tmp_path / "b.jsonl"), tmp_path)
    parquet.write_table(pyarrow.Table.from_pylist([calling('{"a": 1}'), calling('{"b": 2}')]), tmp_path / "a.parquet")
    tokcheck.fix(model, data=tmp_path / "a.parquet", output=tmp_path / "b.parquet")
    trainer = assert_trains(model, loaded(tmp_path / "b.parquet", "parquet"), tmp_path)
    texts = trainer.processing_class.decode(list(trainer.train_dataset["input_ids"]))
    assert [text.rpartition("look ")[2] for text in texts] == ['{"a": 1}<|im_end|>\n', '{"b": 2}<|im_end|>\n']


def test_grpo_takes_the_prompts_that_pass(model, tmp_path):
    import trl
    from datasets import Dataset

    rows = [{"prompt": [ASKED], "answer": "42"}] * 2
    assert about_data(tokcheck.check(model, data=rows)) == []
    options = {"max_steps": 1, "use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no"}
    sizes = {"num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 2}
    config = trl.GRPOConfig(str(tmp_path), **options, **sizes)
    trainer = trl.GRPOTrainer(str(model), lambda answer, **_: [1.0] * len(answer), config, Dataset.from_list(rows))
    assert trainer.train().global_step == 1


def test_assistant_only_loss_needs_the_marks_that_fix_adds(model, tmp_path):
    from datasets import Dataset

    rows = Dataset.from_list([SOUND])
    assert ("template-marks-missing", "warning") in problems(tokcheck.check(model, data=rows, assistant_only=True))
    with pytest.raises((ValueError, RuntimeError), match="generation"):
        trainer_for(model, rows, tmp_path, assistant_only_loss=True)
    tokcheck.fix(model, assistant_only=True, output=tmp_path / "marked")
    trainer = assert_trains(tmp_path / "marked", rows, tmp_path, assistant_only_loss=True)
    assert (
        trainer.processing_class.decode([i for i in trainer.train_dataset[0]["labels"] if i >= 0]) == "yes<|im_end|>\n"
    )


def test_a_data_loader_shows_what_its_collator_masks(model):
    from torch.utils.data import DataLoader
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    tokenizer = AutoTokenizer.from_pretrained(model)
    rows = [tokenizer(text + tokenizer.eos_token) for text in ("hello there", "a")]
    loader = DataLoader(rows, 2, collate_fn=DataCollatorForLanguageModeling(tokenizer, mlm=False))
    assert about_data(tokcheck.check(model, data=loader)) == []
    tokenizer.pad_token = tokenizer.eos_token
    assert about_data(tokcheck.check(model, data=loader)) == [("data-stop-masked", "error")]


@pytest.mark.parametrize("is_tied", [True, False])
def test_the_advice_on_untrained_markers_trains_them_in_trl(model, tmp_path, is_tied):
    import peft
    import torch
    from datasets import Dataset
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    base = copy_folder(model, tmp_path / "base")
    network = LlamaForCausalLM(LlamaConfig.from_pretrained(model, tie_word_embeddings=is_tied))
    with torch.no_grad():
        for table in (network.get_input_embeddings(), network.get_output_embeddings()):
            table.weight[635:] = 0
    network.save_pretrained(base)

    def advice_after_training(**settings):
        lora = peft.LoraConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM", **settings)
        assert_trains(base, Dataset.from_list([SOUND]), tmp_path, lora=lora).save_model(tmp_path / "adapter")
        AutoTokenizer.from_pretrained(base).save_pretrained(tmp_path / "adapter")
        return [it.help for it in tokcheck.check(tmp_path / "adapter").findings if it.rule == "adapter-token-untrained"]

    [advice] = advice_after_training()
    for arguments in advice.split("`")[1::2]:
        assert advice_after_training(**eval(f"dict({arguments})")) == []


def test_the_advice_on_a_prompt_that_opens_the_reasoning(model, tmp_path):
    from transformers import AutoTokenizer

    template = WRITES_TOOLS.replace(
        "{{ m.content }}",
        "{% if m.role == 'assistant' %}<think>\n{{ m.reasoning_content }}\n</think>\n{% endif %}{{ m.content }}",
    )
    opening = "<|im_start|>assistant\n<think>\n{% if enable_thinking is false %}{{ '\\n' }}</think>\n{% endif %}"
    folder = copy_folder(
        model, tmp_path / "m", {"chat_template.jinja": template.replace("<|im_start|>assistant\n", opening)}
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["\n\n"])
    tokenizer.save_pretrained(folder)

    def is_prefix(row):
        options = {"return_dict": False, **row.get("chat_template_kwargs", {})}
        prompt = tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True, **options)
        return tokenizer.apply_chat_template(row["prompt"] + row["completion"], **options)[: len(prompt)] == prompt

    row = {"prompt": [ASKED], "completion": [said("assistant", "yes")]}
    [advice] = [it.help for it in tokcheck.check(folder, data=[row]).findings if it.rule == "data-prompt-not-prefix"]
    field, option = advice.split("`")[1::2]
    cures = [row | json.loads(f"{{{option}}}"), row | {"completion": [said("assistant", "yes", **{field: "So."})]}]
    assert list(map(is_prefix, [row, *cures])) == [False, True, True]
