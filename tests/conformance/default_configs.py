"""The default config of each model type, and a folder for it with a tokenizer made to fit."""

import json
import re
import string

from scripts.generate_config_models import build, classes_of, input_table, tables_in, vocabulary_sizes

ROLES = ("bos", "eos", "pad")
_ID_KEY = re.compile(r"(\w+)_token_(?:id|index)")
_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
_MOST_GAPS = 262_144  # tokcheck's limit
_PIECES = ["<unk>", "▁", *string.ascii_letters, *(f"<0x{byte:02X}>" for byte in range(256))]


def save_defaults(target):
    """Saves what transformers would write for a model of each type's main class, and what it knows of that model."""
    from transformers import CONFIG_MAPPING

    cases = {name: _case(CONFIG_MAPPING[name]) for name in sorted(CONFIG_MAPPING.keys())}
    target.write_text(json.dumps({name: case for name, case in cases.items() if case}))


def _case(kind):
    """None for a type that only joins other configs, and so has no default."""
    from transformers import GenerationConfig

    try:
        config = kind()
    except Exception:
        return None
    classes = classes_of(kind)
    config.architectures = [it.__name__ for it in classes[:1]] or None
    generation = GenerationConfig.from_model_config(config)
    return {
        "config": json.loads(config.to_json_string()),
        "rows": _text_rows(classes, config),
        "roles": {role: getattr(generation, f"{role}_token_id") for role in ROLES},
        "decoder_start": generation.decoder_start_token_id,
    }


def _text_rows(classes, config):
    """The rows of the model's tallest table of tokens. None if it has none, or cannot be built."""
    if not classes or not any(vocabulary_sizes(config.to_dict())):
        return None
    try:
        model = build(classes[0], config)
    except Exception:
        return None
    tables = tables_in(model)
    for_text = [rows for name, rows in tables.items() if "text_token" in name]
    return for_text[0] if for_text else tables.get(input_table(model))


def named_ids(section):
    for key, value in section.items():
        if isinstance(value, dict):
            yield from named_ids(value)
        elif found := _ID_KEY.fullmatch(key):
            yield from ((found[1], it) for it in (value if isinstance(value, list) else [value]) if type(it) is int)


def _smallest_vocabulary(config):
    """For a class that names no input embedding: a tokenizer of this size fits each of its tables."""
    sizes = (size for key, size in vocabulary_sizes(config) if key.endswith("vocab_size") and "type_" not in key)
    return min((size for size in sizes if size > 16), default=None)


def write_folder(folder, case):
    """The tokenizer has a special token at each id that the config names. Its last token has the last row."""
    stated = [(role, it) for role, ids in case["roles"].items() for it in (ids if isinstance(ids, list) else [ids])]
    named = [(stem, it) for stem, it in (*stated, *named_ids(case["config"])) if type(it) is int and it >= 0]
    size = case["rows"] or _smallest_vocabulary(case["config"]) or max([1000, *(it + 1 for _, it in named)])
    size = max(size, len(named) + 2)  # two types have placeholders for sizes, such as 1
    specials = {}
    for stem, token_id in named:
        if token_id < size:
            specials.setdefault(token_id, f"<|{stem}_{token_id}|>")
    if case["rows"] and size > len(_PIECES):
        specials.setdefault(size - 1, "<|last|>")
    specials |= {token_id: f"<|spare_{token_id}|>" for token_id in range(_MOST_GAPS, size) if token_id not in specials}
    pieces = _PIECES if size - len(specials) >= len(_PIECES) else _PIECES[:-256]
    free = (token_id for token_id in range(size) if token_id not in specials)
    vocab = dict(zip(pieces, free, strict=False)) | {text: token_id for token_id, text in specials.items()}
    specials[vocab["<unk>"]] = "<unk>"
    roles = {f"{role}_token": specials[it] for role, it in reversed(stated) if it in specials}
    documents = {
        "config.json": case["config"],
        "tokenizer.json": _tokenizer(vocab, specials),
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "unk_token": "<unk>", **roles},
    }
    folder.mkdir()
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document))
    return folder


def _tokenizer(vocab, specials):
    """The ids between the tokens are left empty, which keeps a table of 200,000 rows quick to check."""
    spaces = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False}
    restored = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    return {
        "version": "1.0",
        "added_tokens": [{"id": token_id, "content": text, **_FLAGS} for token_id, text in sorted(specials.items())],
        "pre_tokenizer": spaces,
        "decoder": {"type": "Sequence", "decoders": [restored, {"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "byte_fallback": _PIECES[-1] in vocab,
            "vocab": vocab,
            "merges": [],
        },
    }
