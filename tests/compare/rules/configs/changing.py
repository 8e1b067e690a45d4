"""Copies a fixture with some keys of its side files changed."""

import json

from tests.support import FIXTURES, copy_folder

CONFIG, GENERATION, SETTINGS = "config.json", "generation_config.json", "tokenizer_config.json"
POOLING = "1_Pooling/config.json"
POOLED = {
    "modules.json": [
        {"path": "", "type": "sentence_transformers.models.Transformer"},
        {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    ],
    POOLING: {"pooling_mode_mean_tokens": True},
}


def folder_with(target, base, *changes):
    """Each change maps files to their new keys. `...` deletes a key, and a list replaces the whole document."""
    folder = copy_folder(FIXTURES / base, target)
    for name, keys in (item for change in changes for item in change.items()):
        file, document = folder / name, keys
        if isinstance(keys, dict):
            old = json.loads(file.read_bytes()) if file.exists() else {}
            document = {key: value for key, value in {**old, **keys}.items() if value is not ...}
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(document))
    return folder
