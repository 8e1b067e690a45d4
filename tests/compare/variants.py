"""The BPE fixture as a fine-tune, as an embedding model, and with a tokenizer class of its own."""

import json

from tests.support import FIXTURES, copy_folder, read_gguf, rewrite_gguf

FOLDER, GGUF = FIXTURES / "bpe", FIXTURES / "bpe.gguf"
T = "tokenizer.ggml."
END_OF_TEXT, END, SPARE, SIZE = 634, 636, 638, 640
OWN_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|ask|>{{ m.role }}\n{{ m.content }}<|done|>{% endfor %}"
    "{% if add_generation_prompt %}<|ask|>assistant\n{% endif %}"
)
OWN_CLASS = {"auto_map": {"AutoTokenizer": ["tokenization_tiny.TinyTokenizer", None]}}


def updating(**values):
    return lambda document: document.update(values)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def fine_tune(target, rows=SIZE + 2, stop=SIZE + 1):
    """Two new markers, and a template that uses them."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added = {SIZE: {"content": "<|ask|>", **flags}, SIZE + 1: {"content": "<|done|>", **flags}}

    def config(document):
        document["added_tokens_decoder"].update(added)
        document.update(chat_template=OWN_TEMPLATE, eos_token="<|done|>" if stop > SIZE else "<|im_end|>")

    edits = {
        "tokenizer.json": lambda document: document["added_tokens"].extend({"id": i, **e} for i, e in added.items()),
        "tokenizer_config.json": config,
        "config.json": updating(vocab_size=rows, eos_token_id=stop),
        "generation_config.json": updating(eos_token_id=stop),
    }
    return copy_folder(FOLDER, target, edits)


def embedder(target, files=("modules.json", "1_Pooling/config.json")):
    """Made from the chat model, whose template it keeps. It pools on an appended `<|endoftext|>`."""

    def append(document):
        step, end = document["post_processor"]["processors"][1], "<|endoftext|>"
        step["single"].append({"SpecialToken": {"id": end, "type_id": 0}})
        step["special_tokens"][end] = {"id": end, "ids": [END_OF_TEXT], "tokens": [end]}

    documents = {
        "modules.json": [{"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}],
        "1_Pooling/config.json": {"pooling_mode_lasttoken": True},
    }
    return copy_folder(FOLDER, target, {"tokenizer.json": append, **{f: json.dumps(documents[f]) for f in files}})


def embedder_gguf(target, **keys):
    usual = {
        "llama.pooling_type": 3,
        T + "add_eos_token": True,
        T + "eos_token_id": END_OF_TEXT,
        T + "eot_token_id": END,
    }
    return rewrite_gguf(GGUF, target, usual | keys)


def sentencepiece_folder(target, **settings):
    """The SentencePiece fixture's tokenizer.model, with no file that lists its added tokens."""
    edits = {"tokenizer.json": None, "tokenizer_config.json": json.dumps(settings)}
    return copy_folder(FIXTURES / "spm", target, edits)


def gguf_with_class_tokens(target):
    """As a converter that ran such a class writes it: a control token renamed, and one added."""
    source = FIXTURES / "spm.gguf"
    tokens = read_gguf(source)[T + "tokens"]
    changes = {
        T + "tokens": [tokens[0], "<bos>", *tokens[2:], "[gMASK]"],
        T + "token_type": lambda old: [*old, 3],
        T + "scores": lambda old: [*old, 0.0],
        "tokenizer.chat_template": None,
    }
    return rewrite_gguf(source, target, changes)
