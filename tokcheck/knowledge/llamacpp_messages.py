"""What llama.cpp's error and warning lines mean, in today's wording and in older ones."""

from __future__ import annotations

import re
from typing import NamedTuple

from tokcheck.model.gguf import MERGES_KEY, MODEL_KEY, PRE_KEY, TOKENS_KEY, TYPES_KEY
from tokcheck.model.report import Blame, Severity

# llama.cpp's programs now print the library's informational lines only from verbosity 4 on.
HOW_TO_DUMP = "run llama.cpp again with `-lv 4` or `--verbose` and save its stderr, or check the GGUF itself"


class LogMessage(NamedTuple):
    pattern: str
    meaning: str
    help: str
    # The key or tensor at fault. A group `at` in the pattern takes its place.
    location: str = ""
    # What other rules call the same fault, or its likely cause.
    subjects: tuple[str, ...] = ()
    severity: Severity = "error"
    blame: Blame = "candidate"


_UPDATE = "update llama.cpp, or the program that embeds it"
_CONVERT = "convert the model again with a current converter"
_DOWNLOAD = "download the file again, and compare its size and checksum with the published ones"
_UPDATE_OR_CONVERT = f"{_UPDATE}; if it is current, {_CONVERT}"
_OWN_PROJECTOR = "give `--mmproj` the projector that was published with this very model"
_NETWORK = ("architecture",)

# The first row that matches counts.
ERRORS = (
    LogMessage(
        r"mismatch between text model .* and mmproj",
        "its projector was made for a model of another width",
        _OWN_PROJECTOR,
        "--mmproj",
    ),
    LogMessage(
        r"unknown projector type: \w",
        "this build of llama.cpp does not know its projector's type",
        f"{_UPDATE}; if it is current, the projector was made for another program or a fork",
        "--mmproj",
    ),
    LogMessage(
        r"^clip_init: .*failed to (?:seek|read)", "its projector is cut short or damaged", _DOWNLOAD, "--mmproj"
    ),
    LogMessage(
        r"CLIP cannot be used as main model|model architecture: 'clip'",
        "the file is a projector for images or audio, and not a language model",
        "pass it with `--mmproj`, beside the model's own GGUF",
        "general.architecture",
    ),
    LogMessage(
        r"(?:unknown|unsupported) (?:model )?architecture",
        "this build of llama.cpp does not know its architecture",
        f"{_UPDATE}; if it is current, the file was made for another program or a fork",
        "general.architecture",
    ),
    LogMessage(
        r"unknown pre-tokenizer type",
        "this build of llama.cpp does not know its pre-tokenizer name",
        f"{_UPDATE}; `tokcheck check FILE` tells whether the name is misspelt, or an older one splits alike",
        PRE_KEY,
        ("pre", "recent"),
    ),
    LogMessage(r"unknown tokenizer", "this build of llama.cpp does not know its tokenizer model", _UPDATE, MODEL_KEY),
    LogMessage(
        r"cannot find tokenizer merges",
        "its BPE vocabulary has no merges",
        f"`tokcheck fix FILE --from SOURCE` copies them; or {_CONVERT}",
        MERGES_KEY,
        ("merges",),
    ),
    LogMessage(r"cannot find tokenizer (?:vocab|scores)", "a part of its vocabulary is missing", _CONVERT, TOKENS_KEY),
    LogMessage(r"key not found in model: (?P<at>[\w.-]+)", "a key that llama.cpp needs is missing", _UPDATE_OR_CONVERT),
    LogMessage(
        r"(?:key |invalid gguf type for |found array for key: )(?P<at>[\w-]+\.[\w.-]+)(?: has wrong|\W*$)",
        "a key has another type or length than this build expects",
        f"{_UPDATE}; `tokcheck fix FILE` mends the types of tokenizer keys",
    ),
    LogMessage(
        r"(?:missing tensor |tensor (?='[^']+' not found))'(?P<at>[^']+)'",
        "a tensor that its architecture needs is missing",
        _UPDATE_OR_CONVERT,
        subjects=_NETWORK,
    ),
    LogMessage(
        r"tensor '(?P<at>(?:token_embd|output)\.weight)' has wrong shape",
        "its embeddings do not fit the number of tokens or the hidden size",
        "make `vocab_size` in config.json, the tokenizer and the embedding rows agree, and convert again",
    ),
    LogMessage(
        r"tensor '(?P<at>[^']+)' has wrong shape",
        "a tensor does not have the shape that the file's settings call for",
        _UPDATE_OR_CONVERT,
        subjects=_NETWORK,
    ),
    LogMessage(
        r"wrong number of tensors|too many tensors created",
        "its tensors are not those that this build expects for the architecture",
        _UPDATE_OR_CONVERT,
        subjects=_NETWORK,
    ),
    LogMessage(
        r"not within the file bounds|unexpectedly reached end of file|exceeds remaining file size|failed to read \w",
        "the file is cut short or damaged",
        _DOWNLOAD,
    ),
    LogMessage(r"combination: 46554747", "this build of llama.cpp is older than the GGUF format", _UPDATE),
    LogMessage(
        r"invalid magic|unknown \(magic, version\)|bad magic",
        "the file is not a GGUF",
        f"it may be a Git LFS pointer, a web page or an older format; {_DOWNLOAD}",
    ),
    LogMessage(r"GGUFv1 is no longer|bad GGUF version|file (?:is )?version", "its GGUF version is not read", _CONVERT),
    LogMessage(
        r"invalid ggml type|invalid type \(|unknown type \w",
        "it uses a quantization type that this build lacks",
        f"{_UPDATE}; if it is current, the type was removed or is a fork's, so take another quantization",
    ),
    LogMessage(
        r"ha[sd] invalid data|with invalid data", "a tensor holds NaN or infinity", f"{_DOWNLOAD}; or {_CONVERT}"
    ),
    LogMessage(
        r"split file|GGUF split|split count|split\(s\)|tensors expected but",
        "the files of a split model are not all there, or the first was not the one named",
        "keep all the files in one folder under their own names, and load the one numbered 00001",
    ),
    LogMessage(
        r"id_to_token\.size\(\) == [\w.]*token_to_id\.size\(\)",
        "two tokens have the same text",
        "`tokcheck check FILE` names them",
        TOKENS_KEY,
    ),
    LogMessage(
        r"(?:unordered_map|_Map_base)::at|invalid unordered_map<K, T> key|Byte token for",
        "a lookup failed, most often that of a byte token which the vocabulary lacks",
        "`tokcheck check FILE` tells whether byte tokens are missing, or the tokenizer model is the wrong one",
        subjects=("byte tokens",),
    ),
    LogMessage(
        r"(?:unable|failed) to allocate|out of memory|bad_alloc",
        "the machine has too little memory for it",
        "lower `-ngl` or `-c`, or take a smaller quantization",
        blame="runtime",
    ),
    LogMessage(r"failed to open", "the file cannot be opened", "check its path and permissions", blame="runtime"),
    LogMessage(
        r"^(?:clip_init|mtmd_init_from_file): |failed to load multimodal model",
        "its projector does not load",
        f"{_OWN_PROJECTOR}; if it is that one, {_UPDATE}",
        "--mmproj",
    ),
    LogMessage(
        r"(?i)lora adapter",
        "a LoRA adapter does not load",
        "give `--lora` an adapter that was made for this model; `tokcheck check ADAPTER` says more",
        "--lora",
    ),
    LogMessage(
        r"chat.template",
        "its chat template cannot be used",
        "correct the template; `tokcheck check FILE` finds the fault in a GGUF's own",
    ),
    LogMessage(
        r"couldn't bind|HTTP server error",
        "the server cannot listen on its address",
        "stop the program that uses the port, or choose another with `--port`",
        blame="runtime",
    ),
)

# Healthy models cause the notes too, since llama.cpp mends what they are about.
WARNINGS = (
    LogMessage(
        r"missing pre-tokenizer type",
        "text is split unlike in training, because the file names no pre-tokenizer",
        f"`tokcheck fix FILE --from SOURCE` sets the name; or {_CONVERT}",
        PRE_KEY,
        ("pre",),
    ),
    LogMessage(
        r"bad special token: '(?P<at>[\w.]+)'",
        "a special token's id is out of range, so a default takes its place",
        "`tokcheck fix FILE --from SOURCE` sets the id",
        severity="warning",
    ),
    LogMessage(
        r"SPM vocabulary, but newline token not found",
        "the vocabulary has no byte token for a line break",
        "`tokcheck check FILE` tells whether byte tokens are missing, or the tokenizer model is the wrong one",
        TOKENS_KEY,
        ("byte tokens",),
        "warning",
    ),
    LogMessage(
        r"Mask token (?:is )?missing in vocab", "the mask token is missing", _CONVERT, TOKENS_KEY, severity="warning"
    ),
    LogMessage(
        r"unknown tokenizer: '",
        "this build does not know the tokenizer model, and uses another",
        _UPDATE,
        MODEL_KEY,
    ),
    LogMessage(
        r"[Aa]dded a BOS token to the prompt as specified by the model but",
        "a prompt starts with two BOS tokens",
        "leave the BOS token out of the prompt or the template",
        subjects=("double bos",),
        severity="warning",
    ),
    LogMessage(r"control-looking token", "llama.cpp changed a token's type", "", TYPES_KEY, severity="note"),
    LogMessage(r"special_eo[stm]_id is not in special_eog_ids", "llama.cpp added a stop token", "", severity="note"),
    LogMessage(r"empty token at index", "a token has no text", "", TOKENS_KEY, severity="note"),
    LogMessage(r"model has unused tensor (?P<at>\S+)", "llama.cpp ignores a tensor", "", severity="note"),
)


def meaning_of(text: str, messages: tuple[LogMessage, ...]) -> LogMessage | None:
    """The row for a line, with the location that the line names."""
    for message in messages:
        if match := re.search(message.pattern, text):
            return message._replace(location=match.groupdict().get("at") or message.location)
    return None
