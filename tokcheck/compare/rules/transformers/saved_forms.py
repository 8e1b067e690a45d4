"""Files that some readers cannot read, or do not look at."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.knowledge.networks import model_kind
from tokcheck.knowledge.targets import in_majors
from tokcheck.model.artifact import Artifact, Claim, Format
from tokcheck.model.display import SAMPLE_COUNT, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.claims import SIZE_KEYS, whole_number
from tokcheck.readers.text import PYTHON_ONLY_JSON, STRAY_WHITE_SPACE
from tokcheck.readers.vocab_files import MERGES_FILE
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import kind_of

_ADVICE = {PYTHON_ONLY_JSON: "remove those values", STRAY_WHITE_SPACE: "end each line with one plain line break"}

_REFUSED_BY_5 = "transformers 5 refuses the config"
_DECODER = "added_tokens_decoder"


def _is_needed(artifact: Artifact, file: str) -> bool:
    """Whether transformers reads the file, and cannot do without it."""
    if file in (names.SPECIAL_TOKENS_MAP, names.ADDED_TOKENS):
        return "added_tokens_decoder" not in artifact.document(names.TOKENIZER_CONFIG)
    needed = (artifact.main_file, MERGES_FILE, names.TOKENIZER_CONFIG, names.CONFIG, names.WEIGHT_INDEX)
    return file in needed or file.endswith(".jinja")


@rule(Stage.CONTAINER, reads=["files"], effect="loads", fix="sometimes", on_reference=True)
def file_encoding(model: Model) -> Iterator[Fault]:
    """A file has a byte-order mark, is not UTF-8, is not standard JSON, or has stray white space.

    Harm: transformers and `tokenizers` fail on it, or put the mark into every prompt. NaN is harmless in a config.
    Example: tokenizer_config.json saved by Notepad or PowerShell, or a blank line at the end of merges.txt.
    Fix: save it as plain UTF-8 (safe).
    """
    artifact = model.artifact
    for file, quirk in artifact.quirks.items():
        part = artifact.parts.get(file) if file else artifact
        is_native = part is not None and part.format is Format.TOKENIZER_JSON and not file.startswith("vocab.")
        if quirk == PYTHON_ONLY_JSON and not is_native:
            continue
        # tiktoken ignores a byte-order mark, and a blank line in vocab.txt only adds a token that is never used.
        is_mild = (part is not None and part.format is Format.TIKTOKEN) or (part and quirk == STRAY_WHITE_SPACE)
        yield Fault(
            f"some programs will fail on it or misread it: {file or 'the file'} {quirk}",
            file or "encoding",
            "error" if _is_needed(artifact, file) and not is_mild else "warning",
            help=_ADVICE.get(quirk, "save it as UTF-8 without a byte-order mark"),
            subjects=[Named("file", file), *(["loading"] if quirk == PYTHON_ONLY_JSON else [])],
            edits=[] if quirk == PYTHON_ONLY_JSON else [Edit("encoding", None, file)],
        )


def _templates_by_name(model: Model) -> dict[str, list[Claim]]:
    found = defaultdict(list)
    for name, claim in claims.template_claims(model.artifact):
        found[name].append(claim)
    return found


@rule(Stage.CHAT, reads=["files"], effect="renders", fix="sometimes", needs=[needs.FOLDER])
def template_copies_disagree(model: Model) -> Iterator[Fault]:
    """A folder holds different chat templates under one name.

    Harm: transformers takes the .jinja file, older servers tokenizer_config.json, and processors chat_template.json.
    Example: a corrected chat_template.jinja beside the old inline template.
    Fix: write the one that transformers uses to every place (unsafe), unless another copy is of another chat format.
    """
    for name, copies in _templates_by_name(model).items():
        # Jinja drops one final line break.
        if len({claim.value.removesuffix("\n") for claim in copies}) > 1:
            in_use = (model.templates or {}).get(name)
            used = next((claim for claim in copies if in_use and claim.location == in_use.location), copies[0])
            yield Fault(
                f"prompts will depend on the program: the {quote(name)} template differs between "
                f"{' and '.join(claim.file for claim in copies)}",
                copies[-1].location,
                "warning",
                help=f"transformers uses the one in {used.file}; make the others equal, or remove them",
                subjects=[Named("copies of template", name)],
                edits=[] if _loses_markers(model, used, copies) else [Edit("template", used.value, name, safe=False)],
            )


def _loses_markers(model: Model, used: Claim, copies: list[Claim]) -> bool:
    """Whether another copy writes tokens that the one in use does not, as a fine-tune's own template would."""
    markers = (model.text_of(token_id) for token_id in model.whole_ids)
    return any(text not in used.value and any(text in copy.value for copy in copies) for text in markers)


@rule(Stage.CHAT, reads=["files"], effect="renders", fix="sometimes", needs=[needs.FOLDER])
def template_hidden(model: Model) -> Iterator[Fault]:
    """The chat template is kept where some readers do not look.

    Harm: they find no template. Only older servers miss chat_template.jinja, so that is a note.
    Example: a template in chat_template.json alone, which `AutoTokenizer` ignores.
    Fix: copy it to chat_template.jinja (safe). For older servers, copy it to tokenizer_config.json too.
    """
    found = _templates_by_name(model)
    copies = found.get(claims.DEFAULT_TEMPLATE, [])
    files = {claim.file for claim in copies}
    has_named_files = any(claim.file.startswith(names.TEMPLATE_FOLDER) for same in found.values() for claim in same)
    advice = f"copy it to {names.TEMPLATE_FILE}"
    edits = [Edit("document", claim.value, names.TEMPLATE_FILE) for claim in copies[:1]]
    if files == {names.TEMPLATE_JSON}:
        message = (
            f"tokenizers will find no chat template: it is only in {names.TEMPLATE_JSON}, which only processors read"
        )
        yield Fault(message, copies[0].location, "warning", help=advice, edits=edits)
    elif files and has_named_files and names.TEMPLATE_FILE not in files:
        message = f"transformers discards this template, because {names.TEMPLATE_FOLDER} holds others"
        yield Fault(message, copies[0].location, "warning", help=advice, edits=edits)
    elif files == {names.TEMPLATE_FILE}:
        message = f"older servers will find no chat template: it is only in {names.TEMPLATE_FILE}"
        yield Fault(message, names.TEMPLATE_FILE, "note", help=f"for them, copy it to {names.TOKENIZER_CONFIG}")


class _Mistyped(NamedTuple):
    file: str
    key: str
    right: Any
    harm: str
    is_fatal: bool = False
    major: int | None = None  # the version of transformers that fails, if only one is known to


@rule(Stage.CONTAINER, reads=["files"], effect="loads", fix="always", needs=[needs.FOLDER], on_reference=True)
def value_mistyped(model: Model) -> Iterator[Fault]:
    """A config holds a value as a JSON type that transformers does not take for it.

    Harm: the tokenizer or the model does not load. It is a warning where one major version still loads it.
    Example: `"eos_token_id": "2"`, `"vocab_size": 32000.0`, or a token object that lacks `"__type": "AddedToken"`.
    Fix: write the same value as the right type (safe).
    """
    folder = model.artifact
    groups: dict[tuple[str, str], list[_Mistyped]] = {}
    for item in (*_mistyped_numbers(folder), *_mistyped_tokens(folder), *_mistyped_added_ids(folder)):
        groups.setdefault((item.file, item.harm), []).append(item)
    for (file, harm), items in groups.items():
        # A dot or colon in a token's text would be read as a separator in the edit's key.
        editable = [item for item in items if file != names.ADDED_TOKENS or set(item.key).isdisjoint(".:")]
        forms = [f"{item.key} should be {json.dumps(item.right)}" for item in items if not _is_object(item.right)]
        yield Fault(
            f"{harm}: {file} holds {listing([item.key for item in items], 3)} as the wrong type",
            Location(items[0].key, file),
            "error" if items[0].is_fatal else "warning",
            harm=in_majors([items[0].major]) if items[0].major else None,
            help="`tokcheck fix` writes the same values in the form that transformers saves",
            notes=forms[:SAMPLE_COUNT],
            edits=[Edit("key", item.right, Location(item.key, file).edit_key) for item in editable],
        )


def _is_object(value: Any) -> bool:
    return value is None or isinstance(value, Mapping)


def _mistyped_numbers(folder: Artifact) -> Iterator[_Mistyped]:
    for file, prefix, section in claims.model_sections(folder):
        for key, value in section.items():
            if file == names.CONFIG and (key in SIZE_KEYS or key in ("bos_token_id", "eos_token_id", "pad_token_id")):
                right = _integers(value, may_be_list=key == "eos_token_id" or key in SIZE_KEYS)
                if right is not None and repr(right) != repr(value) and (harm := _harm_of_type(folder, section, key)):
                    yield _Mistyped(file, prefix + key, right, harm, major=5 if harm == _REFUSED_BY_5 else None)
            elif key in ("bos_token_id", "eos_token_id", "pad_token_id"):
                right = _integers(value, may_be_list=True)
                if right is not None and right != value:
                    yield _Mistyped(file, key, right, "`generate` fails on an id that is text", is_fatal=True)


def _harm_of_type(folder: Artifact, section: Mapping[str, Any], key: str) -> str | None:
    """Each config class checks the types of its own fields, and takes any other key as it comes."""
    kind = model_kind(section.get("model_type")) or kind_of(folder)
    if kind is None:
        return "the model's code may fail"
    if key in kind.integer_keys or "model_type" not in section:
        return _REFUSED_BY_5
    return None if type(section[key]) is float else "the model's code may fail"


def _integers(value: Any, may_be_list: bool) -> int | list[int | None] | None:
    if not isinstance(value, list):
        # An integer past 64 bits is parsed as a float, so there the written form is unknown.
        return None if isinstance(value, float) and abs(value) >= 2**63 else whole_number(value)
    numbers = [whole_number(item) for item in value]
    if None in numbers:
        return None
    return numbers if may_be_list else numbers[0] if len(numbers) == 1 else None


def _mistyped_tokens(folder: Artifact) -> Iterator[_Mistyped]:
    file, harm = names.TOKENIZER_CONFIG, "transformers cannot load the tokenizer"
    config = folder.document(file)
    overridden = {} if _DECODER in config else folder.document(names.SPECIAL_TOKENS_MAP)
    for key in (f"{role}_token" for role in claims.NAMED_ROLES):
        token = config.get(key)
        if isinstance(token, Mapping) and claims.token_text(token) and "__type" not in token and key not in overridden:
            yield _Mistyped(file, key, {"__type": "AddedToken", **token}, harm, is_fatal=True)
    decoder = config.get(_DECODER, {})
    if decoder is None:
        yield _Mistyped(file, _DECODER, None, harm, is_fatal=True)
    for key, entry in decoder.items() if isinstance(decoder, Mapping) else ():
        if isinstance(entry, str) and key.isdecimal():
            right = {
                "content": entry,
                "special": entry in claims.special_texts(folder),
                **_flags_in_tokenizer_json(folder, entry),
            }
            yield _Mistyped(file, f"{_DECODER}.{key}", right, harm, is_fatal=True)
    if config.get("extra_special_tokens", {}) is None:
        yield _Mistyped(file, "extra_special_tokens", {}, "transformers 4 cannot load the tokenizer", major=4)


def _flags_in_tokenizer_json(folder: Artifact, text: str) -> dict[str, Any]:
    """The flags that tokenizer.json gives an added token."""
    document = folder.main.content
    entries = (document.get("added_tokens") or ()) if isinstance(document, Mapping) else ()
    found: Mapping[str, Any] = next((entry for entry in entries if entry["content"] == text), {})
    return {key: value for key, value in found.items() if key != "id"}


def _mistyped_added_ids(folder: Artifact) -> Iterator[_Mistyped]:
    if _DECODER not in folder.document(names.TOKENIZER_CONFIG):
        for text, value in folder.document(names.ADDED_TOKENS).items():
            if isinstance(value, str) and (number := whole_number(value)) is not None:
                yield _Mistyped(names.ADDED_TOKENS, text, number, "transformers 4 cannot load the tokenizer", major=4)
