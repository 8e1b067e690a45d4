"""Files that some readers cannot read, or do not look at."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, solo_rule
from tokcheck.model.artifact import Artifact, Claim, Format
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.text import PYTHON_ONLY_JSON, STRAY_WHITE_SPACE
from tokcheck.readers.vocab_files import MERGES_FILE
from tokcheck.runtimes.runtime import Loaded

_ADVICE = {PYTHON_ONLY_JSON: "remove those values", STRAY_WHITE_SPACE: "end each line with one plain line break"}


def _is_needed(artifact: Artifact, file: str) -> bool:
    """Whether transformers reads the file, and cannot do without it."""
    if file in (names.SPECIAL_TOKENS_MAP, names.ADDED_TOKENS):
        return "added_tokens_decoder" not in artifact.document(names.TOKENIZER_CONFIG)
    needed = (artifact.main_file, MERGES_FILE, names.TOKENIZER_CONFIG, names.CONFIG, names.WEIGHT_INDEX)
    return file in needed or file.endswith(".jinja")


@solo_rule(Stage.CONTAINER, on_reference=True)
def file_encoding(model: Loaded) -> Iterator[Fault]:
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
        # tiktoken passes over a mark, and a blank line in vocab.txt only adds a token that is never used.
        is_mild = (part is not None and part.format is Format.TIKTOKEN) or (part and quirk == STRAY_WHITE_SPACE)
        yield Fault(
            f"{file or 'the file'} {quirk}",
            file or "encoding",
            "error" if _is_needed(artifact, file) and not is_mild else "warning",
            help=_ADVICE.get(quirk, "save it as UTF-8 without a byte-order mark"),
            subjects=[f"file {file}", *(["loading"] if quirk == PYTHON_ONLY_JSON else [])],
            edits=[] if quirk == PYTHON_ONLY_JSON else [Edit("encoding", None, file)],
        )


def _templates_by_name(model: Loaded) -> dict[str, list[Claim]]:
    found = defaultdict(list)
    for name, claim in claims.template_claims(model.artifact):
        found[name].append(claim)
    return found


@solo_rule(Stage.CHAT, [needs.FOLDER])
def template_copies_disagree(model: Loaded) -> Iterator[Fault]:
    """A folder holds different chat templates under one name.

    Harm: transformers takes the .jinja file, older servers tokenizer_config.json, and processors chat_template.json.
    Example: a corrected chat_template.jinja beside the old inline template.
    Fix: write the one that transformers uses to every place (unsafe), unless another copy is of another chat format.
    """
    for name, copies in _templates_by_name(model).items():
        # Jinja drops one final line break.
        if len({claim.value.removesuffix("\n") for claim in copies}) > 1:
            yield Fault(
                f"the {quote(name)} template differs between {' and '.join(claim.file for claim in copies)}",
                copies[-1].location,
                "warning",
                help=f"transformers uses the one in {copies[0].file}; make the others equal, or remove them",
                subjects=[f"copies of template {name}"],
                edits=[] if _loses_markers(model, copies) else [Edit("template", copies[0].value, name, safe=False)],
            )


def _loses_markers(model: Loaded, copies: list[Claim]) -> bool:
    """A copy that writes tokens which the first does not may be a fine-tune's own, hidden by its base's."""
    markers = (model.text_of(token_id) for token_id in model.whole_ids)
    return any(text not in copies[0].value and any(text in copy.value for copy in copies[1:]) for text in markers)


@solo_rule(Stage.CHAT, [needs.FOLDER])
def template_hidden(model: Loaded) -> Iterator[Fault]:
    """The chat template is kept where some readers do not look.

    Harm: they find no template. Only older servers miss chat_template.jinja, so that is a note.
    Example: a template in chat_template.json alone, which `AutoTokenizer` ignores.
    Fix: copy it to chat_template.jinja, and for older servers to tokenizer_config.json.
    """
    found = _templates_by_name(model)
    copies = found.get(claims.DEFAULT_TEMPLATE, [])
    files = {claim.file for claim in copies}
    has_named_files = any(claim.file.startswith(names.TEMPLATE_FOLDER) for same in found.values() for claim in same)
    advice = f"copy it to {names.TEMPLATE_FILE}"
    if files == {names.TEMPLATE_JSON}:
        message = f"the template is only in {names.TEMPLATE_JSON}, which processors read and tokenizers do not"
        yield Fault(message, copies[0].location, "warning", help=advice)
    elif files and has_named_files and names.TEMPLATE_FILE not in files:
        message = f"transformers discards this template, because {names.TEMPLATE_FOLDER} holds others"
        yield Fault(message, copies[0].location, "warning", help=advice)
    elif files == {names.TEMPLATE_FILE}:
        message = f"the template is only in {names.TEMPLATE_FILE}, which older servers do not read"
        yield Fault(message, names.TEMPLATE_FILE, "note", help=f"for them, copy it to {names.TOKENIZER_CONFIG}")
