"""The fixture folders, also in the layouts from before tokenizer.json."""

import json

from tests.support import FIXTURES, copy_folder

BPE = json.loads((FIXTURES / "bpe/tokenizer.json").read_bytes())
SETTINGS = json.loads((FIXTURES / "bpe/tokenizer_config.json").read_bytes())


def _old_settings(document):
    del document["added_tokens_decoder"], document["chat_template"]
    document["tokenizer_class"] = "GPT2Tokenizer"


_LAYOUTS = {
    "bpe": ("bpe", {}),
    "txt": ("wordpiece", {"tokenizer.json": None}),
    "old": (
        "bpe",
        {
            "tokenizer.json": None,
            "tokenizer_config.json": _old_settings,
            "vocab.json": json.dumps(BPE["model"]["vocab"]),
            "merges.txt": "#version: 0.2\n" + "".join(" ".join(pair) + "\n" for pair in BPE["model"]["merges"]),
            "added_tokens.json": json.dumps({token["content"]: token["id"] for token in BPE["added_tokens"]}),
            "special_tokens_map.json": json.dumps({"eos_token": SETTINGS["eos_token"]}),
            "chat_template.jinja": SETTINGS["chat_template"],
            "chat_template.json": json.dumps({"chat_template": SETTINGS["chat_template"]}),
        },
    ),
}


def make(layout, target, edits=None):
    base, files = _LAYOUTS[layout]
    return copy_folder(copy_folder(FIXTURES / base, target, files), target, edits)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file() and "tokcheck" not in file.name}


def meaning(model):
    ids = {role: found.value for role, found in model.ids.items()}
    templates = {name: found.value for name, found in (model.templates or {}).items()}
    return list(model.vocab.texts), model.vocab.merges, ids, list(model.stops or ()), templates
