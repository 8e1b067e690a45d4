"""The healthy models that are mutated: every kind of tokenizer in every format, and tiny networks that really run."""

import shutil
from pathlib import Path

from tests.conformance.conftest import cached, digest
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.support import FIXTURES

_AUTO_CLASSES = {
    "bpe": "AutoModelForCausalLM",
    "spm": "AutoModelForCausalLM",
    "unigram": "AutoModelForSeq2SeqLM",
    "wordpiece": "AutoModel",
}
# These have pipeline steps that the fixtures lack.
_PUBLISHED = ("HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base")


def all_subjects(download):
    """`download` gives the folder of a model on the Hub."""
    folders = [_with_weights(kind) for kind in _AUTO_CLASSES]
    ggufs = [FIXTURES / f"{kind}.gguf" for kind in _AUTO_CLASSES]
    networks = [_named(tiny_gguf(tiny_model(kind)), f"tiny-{kind}.gguf") for kind in ("mixtral", "gemma2", "granite")]
    pieces = [FIXTURES / "spm/tokenizer.model", FIXTURES / "unigram/spiece.model"]
    published = [_named(download(name) / "tokenizer.json", f"{Path(name).name}.json") for name in _PUBLISHED]
    return [*folders, *ggufs, *networks, *pieces, *published]


def _named(file, name):
    return cached(Path("mutation", digest([file]), name), lambda target: shutil.copyfile(file, target))


def _with_weights(kind):
    def save(target):
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.AutoConfig.from_pretrained(FIXTURES / kind)
        getattr(transformers, _AUTO_CLASSES[kind]).from_config(config).save_pretrained(target)
        for saved in target.glob("*.json"):
            saved.unlink()
        shutil.copytree(FIXTURES / kind, target, dirs_exist_ok=True)
        (target / "auto_class.txt").write_text(_AUTO_CLASSES[kind])

    return cached(Path("mutation", digest((FIXTURES / kind).iterdir()), kind), save)
