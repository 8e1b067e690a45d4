"""Faults to plant, one at a time, in real conversions, with the finding that each deserves.

A severity is not an opinion: test_planted_faults.py holds it to what the real runtime does with the planted file.
"""

from collections.abc import Callable
from dataclasses import dataclass

from gguf import TokenType

from tests.support import copy_folder, read_gguf, rewrite_gguf

TOKENS, TYPES, SCORES, MERGES = (f"tokenizer.ggml.{key}" for key in ("tokens", "token_type", "scores", "merges"))
TEMPLATE = "tokenizer.chat_template"

BPE, SPM, MISTRAL, LLAMA3 = "smollm2", "llama-2", "mistral", "llama-3"
# The same two after a fine-tune: see `add_tokens`.
BPE_TUNED, SPM_TUNED = "smollm2-tuned", "llama-2-tuned"
PLAIN, TUNED, TEMPLATED = (BPE, SPM), (BPE_TUNED, SPM_TUNED), (BPE, MISTRAL)
ADDED_TOKENS = ["<|pad|>", "<|sep|>", "<|mask|>", "<|fim_prefix|>", "<think>", "<|user|>", "<|tool|>"]


@dataclass(frozen=True)
class Fault:
    """`changes` maps a healthy GGUF's metadata to the changes for `rewrite_gguf`. `witness` is a text they alter."""

    name: str
    bases: tuple[str, ...]
    changes: Callable[[dict], dict]
    rule: str | None
    severity: str
    witness: str = "This is Paris. This is not Berlin.\n"
    # Another use that shows it, when chat with special tokens printed does not.
    seen_by: str | None = None

    def plant(self, healthy, target):
        return rewrite_gguf(healthy, target, self.changes(read_gguf(healthy)))


@dataclass(frozen=True)
class JsonFault:
    """`edit` changes a parsed tokenizer.json in place."""

    name: str
    bases: tuple[str, ...]
    edit: Callable[[dict], None]
    rule: str
    witness: str

    def plant(self, healthy_folder, target):
        return copy_folder(healthy_folder, target, {"tokenizer.json": self.edit}) / "tokenizer.json"


def cases(faults):
    """Return (base, fault) for every planting."""
    return [(base, fault) for fault in faults for base in fault.bases]


def add_tokens(folder, target):
    """Copy a folder with ADDED_TOKENS appended, as a fine-tune would. All but <think> are special."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = {}

    def extend_tokenizer(document):
        for index, text in enumerate(ADDED_TOKENS, len(document["model"]["vocab"])):
            added[str(index)] = {"content": text, **flags, "special": text != "<think>"}
            document["added_tokens"].append({"id": index, **added[str(index)]})

    def extend_settings(document):
        document["added_tokens_decoder"].update(added)
        document.update(pad_token="<|pad|>", sep_token="<|sep|>", mask_token="<|mask|>")

    def extend_config(document):
        document.update(pad_token_id=int(next(iter(added))), vocab_size=document["vocab_size"] + len(added))

    edits = {"tokenizer.json": extend_tokenizer, "tokenizer_config.json": extend_settings, "config.json": extend_config}
    if (folder / "generation_config.json").exists():
        edits["generation_config.json"] = lambda document: document.pop("pad_token_id")
    return copy_folder(folder, target, edits)


def spelled(metadata, text):
    return text.replace(" ", "Ġ" if metadata["tokenizer.ggml.model"] == "gpt2" else "▁")


def id_of(metadata, text):
    return metadata[TOKENS].index(spelled(metadata, text))


def replaced(column, entries):
    return [entries.get(index, value) for index, value in enumerate(column)]


def set_key(key, value):
    return lambda metadata: {f"tokenizer.ggml.{key}": value}


def point(role, text):
    return lambda metadata: {f"tokenizer.ggml.{role}_token_id": id_of(metadata, text)}


def retype(text, kind):
    return lambda metadata: {TYPES: replaced(metadata[TYPES], {id_of(metadata, text): kind})}


def rename(text, new_text, spell=True):
    def changes(metadata):
        stored = spelled(metadata, new_text) if spell else new_text
        return {TOKENS: replaced(metadata[TOKENS], {id_of(metadata, text): stored})}

    return changes


def swap(first, second):
    def changes(metadata):
        tokens, one, other = metadata[TOKENS], id_of(metadata, first), id_of(metadata, second)
        return {TOKENS: replaced(tokens, {one: tokens[other], other: tokens[one]})}

    return changes


def splice(start, stop, *rows):
    """Put (text, type) rows in place of the ids start:stop, and keep the declared size in step."""

    def changes(metadata):
        inserted = {TOKENS: [row[0] for row in rows], TYPES: [row[1] for row in rows], SCORES: [-1000.0] * len(rows)}
        columns = {key: list(metadata[key]) for key in inserted if key in metadata}
        for key, column in columns.items():
            column[start:stop] = inserted[key]
        return {**columns, "llama.vocab_size": len(columns[TOKENS])}

    return changes


def append(text, kind):
    def changes(metadata):
        size = len(metadata[TOKENS])
        return splice(size, None, (text.format(id=size), kind))(metadata)

    return changes


def last_to_placeholder(metadata):
    return splice(-1, None, (f"[PAD{len(metadata[TOKENS]) - 1}]", TokenType.UNUSED))(metadata)


def respell_every_space(metadata):
    return {TOKENS: [token.replace(spelled(metadata, " "), " ") for token in metadata[TOKENS]]}


def flip_add_bos(metadata):
    return {"tokenizer.ggml.add_bos_token": lambda old: not old}


def edit_template(edit):
    return lambda metadata: {TEMPLATE: edit}


def drop_role_marks(template):
    return template.replace("'<|im_start|>' + ", "").replace("[/INST]", "")


CONTROL, NORMAL, USER_DEFINED = TokenType.CONTROL, TokenType.NORMAL, TokenType.USER_DEFINED
TYPE, ROLE, DIGITS = "token-type-mismatch", "special-id-mismatch", "In 2024,  12 of us paid $1000 (it's 3+4=7)."
RARE = "An undetectable internationalization problem 给"

# A rule of None marks a healthy look-alike: nothing above a note may be reported.
# fmt: off
FAULTS = [
    Fault("special-missing", TUNED, splice(-1, None), "special-token-missing", "error", "a<|tool|>b"),
    Fault("special-extra", PLAIN, append("<|extra|>", CONTROL), "tokens-extra", "error", "a<|extra|>b"),
    Fault("special-moved", TUNED, swap("<|user|>", "<|tool|>"), "special-token-moved", "error", "a<|tool|>b"),
    Fault("special-placeholder", TUNED, last_to_placeholder, "special-token-placeholder", "error", "a<|tool|>b"),
    Fault("trailing-padding", PLAIN, append("[PAD{id}]", TokenType.UNUSED), None, "note"),

    Fault("control-as-normal", TUNED, retype("<|tool|>", NORMAL), TYPE, "error", "a<|tool|>b"),
    Fault("turn-start-as-normal", (BPE,), retype("<|im_start|>", NORMAL), TYPE, "error", "<|im_start|>user"),
    Fault("turn-start-as-normal", (MISTRAL,), retype("[INST]", NORMAL), TYPE, "error", "[INST] Hi"),
    Fault("stop-as-normal", (BPE,), retype("<|im_end|>", NORMAL), TYPE, "warning", "a<|im_end|>b"),
    Fault("stop-as-normal", (SPM,), retype("</s>", NORMAL), TYPE, "warning", "a</s>b"),
    Fault("control-as-user-defined", TUNED, retype("<|tool|>", USER_DEFINED), TYPE, "warning", "a<|tool|>b"),
    Fault("user-defined-as-control", TUNED, retype("<think>", CONTROL), TYPE, "error", "a<think>b",
          seen_by="plain text"),
    Fault("user-defined-as-normal", TUNED, retype("<think>", NORMAL), TYPE, "error", "a<think>b"),
    Fault("normal-as-control", PLAIN, retype(" Paris", CONTROL), TYPE, "error"),
    Fault("normal-as-user-defined", PLAIN, retype("is", USER_DEFINED), TYPE, "error"),
    Fault("byte-as-normal", (SPM,), retype("<0x0A>", NORMAL), TYPE, "error"),

    Fault("pad-id", TUNED, point("padding", "<|tool|>"), ROLE, "warning"),
    Fault("unk-id", TUNED, point("unknown", "<|tool|>"), ROLE, "warning"),
    Fault("sep-id", TUNED, point("seperator", "<|tool|>"), ROLE, "warning"),
    Fault("mask-id", TUNED, point("mask", "<|tool|>"), ROLE, "warning"),
    Fault("fim-prefix-id", TUNED, point("fim_pre", "<|tool|>"), ROLE, "error", seen_by="infill"),

    Fault("variants-swapped", PLAIN, swap("This", " This"), "space-variants-swapped", "error"),
    Fault("variants-merged", PLAIN, rename(" This", "This"), "space-variants-merged", "error"),
    Fault("one-space-respelled", PLAIN, rename(" This", " This", spell=False), "space-respelled", "error"),
    Fault("every-space-respelled", PLAIN, respell_every_space, "space-respelled", "error"),
    Fault("space-prefix-off", (SPM,), set_key("add_space_prefix", False), "space-prefix-mismatch", "error"),
    Fault("space-prefix-stated", (SPM,), set_key("add_space_prefix", True), None, "note"),
    Fault("prepend-always", (BPE,), set_key("metaspace.prepend_scheme", "always"), "load-refused", "error"),

    Fault("bos-id", (SPM,), point("bos", "<unk>"), "bos-mismatch", "error"),
    Fault("unused-bos-id", (BPE,), point("bos", "<|endoftext|>"), "bos-mismatch", "warning"),
    Fault("eos-id", PLAIN, point("eos", ","), "eos-mismatch", "error"),
    Fault("eos-id-masked-by-name", (BPE,), point("eos", "<|endoftext|>"), "eos-mismatch", "warning"),
    Fault("eos-id-absent", (BPE,), set_key("eos_token_id", None), "eos-mismatch", "error"),
    Fault("eos-id-absent", (SPM,), set_key("eos_token_id", None), None, "note"),
    Fault("add-bos-flipped", PLAIN, flip_add_bos, "add-bos-mismatch", "error"),
    Fault("add-bos-absent", PLAIN, set_key("add_bos_token", None), None, "note"),
    Fault("add-eos-on", PLAIN, set_key("add_eos_token", True), "add-eos-mismatch", "error"),
    Fault("text-made-a-stop", PLAIN, point("eot", " Berlin"), "stop-token-added", "error"),

    Fault("table-truncated", PLAIN, splice(-100, None), "tokens-missing", "error", RARE),
    Fault("token-dropped", PLAIN, splice(1000, 1001), "ids-shifted", "error"),
    Fault("token-inserted", PLAIN, splice(1000, 1000, ("zqzq", NORMAL)), "ids-shifted", "error"),
    Fault("tokens-swapped", PLAIN, swap(" Paris", " Berlin"), "tokens-swapped", "error"),
    Fault("token-renamed", PLAIN, rename(" Paris", " Lutetia"), "tokens-renamed", "error"),
    Fault("token-duplicated", PLAIN, rename(" Paris", " Berlin"), "tokens-duplicated", "error"),

    Fault("merges-absent", (BPE,), set_key("merges", None), "merges-mismatch", "error"),
    Fault("merges-empty", (BPE,), set_key("merges", []), "merges-mismatch", "error"),
    Fault("merges-truncated", (BPE,), set_key("merges", lambda old: old[:-1000]), "merges-mismatch", "error", RARE),
    Fault("merge-extra", (BPE,), set_key("merges", lambda old: [*old, "ĠParis ish"]), "merges-mismatch", "error",
          "so Parisish"),
    Fault("merges-reversed", (BPE,), set_key("merges", lambda old: old[::-1]), "merges-reordered", "error"),
    Fault("last-merges-exchanged", (BPE,), set_key("merges", lambda old: [*old[:-2], old[-1], old[-2]]), None, "note",
          RARE),
    Fault("scores-absent", (SPM,), set_key("scores", None), "scores-mismatch", "error", RARE),
    Fault("scores-flattened", (SPM,), set_key("scores", lambda old: [-1000.0] * len(old)), "scores-mismatch", "error",
          RARE),
    Fault("scores-negated", (SPM,), set_key("scores", lambda old: [-x for x in old]), "scores-mismatch", "error", RARE),
    Fault("scores-doubled", (SPM,), set_key("scores", lambda old: [2 * x for x in old]), None, "note", RARE),

    Fault("pre-absent", (BPE,), set_key("pre", None), "pre-mismatch", "error", "x = [a+1] - (b^2) -> <= c $)"),
    Fault("pre-unknown", (BPE,), set_key("pre", "no-such-pre"), "pre-mismatch", "error"),
    Fault("pre-gpt-2", (BPE,), set_key("pre", "gpt-2"), "pre-mismatch", "error", DIGITS),
    Fault("pre-llama-bpe", (BPE,), set_key("pre", "llama-bpe"), "pre-mismatch", "error", DIGITS),
    Fault("pre-synonym", (BPE,), set_key("pre", "starcoder"), None, "note", DIGITS),
    Fault("pre-unread", (SPM,), set_key("pre", "no-such-pre"), None, "note", DIGITS),

    Fault("template-lost", TEMPLATED, edit_template(None), "template-lost", "error"),
    Fault("template-changed", TEMPLATED, edit_template(drop_role_marks), "template-mismatch", "error"),
    Fault("template-commented", TEMPLATED, edit_template(lambda old: "{# a comment #}" + old), None, "note"),
]
# fmt: on


def set_flag(text, flag):
    def edit(document):
        next(token for token in document["added_tokens"] if token["content"] == text)[flag] = True

    return edit


def normalize_first(kind):
    def edit(document):
        later = document["normalizer"]["normalizers"] if document["normalizer"] else []
        document["normalizer"] = {"type": "Sequence", "normalizers": [{"type": kind}, *later]}

    return edit


def drop_legacy(document):
    """Save Llama's pipeline as transformers does with legacy=False."""
    document["normalizer"] = None
    document["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}


def prepend_always(document):
    document["pre_tokenizer"]["prepend_scheme"] = "always"


def drop_dummy_prefix(document):
    del document["normalizer"]["normalizers"][0]


def add_prefix_space(document):
    document["pre_tokenizer"]["pretokenizers"][-1]["add_prefix_space"] = True


def drop_digit_split(document):
    del document["pre_tokenizer"]["pretokenizers"][0]


def heed_merges(document):
    document["model"]["ignore_merges"] = False


MATCHING = "token-matching-mismatch"
RSTRIP = JsonFault("rstrip", TUNED, set_flag("<|tool|>", "rstrip"), MATCHING, "a<|tool|>  b")
LSTRIP = JsonFault("lstrip", TUNED, set_flag("<|tool|>", "lstrip"), MATCHING, "a  <|tool|>b")
NORMALIZED = JsonFault("normalized", (SPM_TUNED,), set_flag("<think>", "normalized"), MATCHING, "a<think>b")
NFKC = JsonFault("nfkc", PLAIN, normalize_first("NFKC"), "normalizer-mismatch", "ﬁne Ａ")

# Planted in the source: no GGUF can state these, so losing them is llama.cpp's limit.
RUNTIME_LIMITS = [
    RSTRIP,
    LSTRIP,
    NORMALIZED,
    NFKC,
    JsonFault("no-space-after-special", (SPM,), drop_legacy, "space-after-special", "a</s>b"),
]

# Planted in a copy of tokenizer.json, where each changes the ids.
JSON_FAULTS = [
    RSTRIP,
    LSTRIP,
    NORMALIZED,
    NFKC,
    JsonFault("lowercase", PLAIN, normalize_first("Lowercase"), "normalizer-mismatch", "Paris"),
    JsonFault("legacy-dropped", (SPM,), drop_legacy, "space-after-special", "a</s>b"),
    JsonFault("prepend-always", (MISTRAL,), prepend_always, "space-after-special", "[INST]Hi"),
    JsonFault("dummy-prefix-dropped", (SPM,), drop_dummy_prefix, "space-prefix-mismatch", "This"),
    JsonFault("prefix-space-added", (BPE,), add_prefix_space, "space-prefix-mismatch", "This"),
    JsonFault("digit-split-dropped", (BPE,), drop_digit_split, "split-mismatch", DIGITS),
    JsonFault("ignore-merges-off", (LLAMA3,), heed_merges, "ignore-merges-mismatch", "Cửa Việt"),
]
