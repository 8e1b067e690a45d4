"""Reports the differences between two folders' side files that no other rule has explained."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import ABSENT, copying
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.transformers import side_file_differences as differences
from tokcheck.compare.rules.transformers.side_file_differences import ChangedField
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import POOLING_CONFIG
from tokcheck.model.display import SAMPLE_COUNT, count
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.readers import folder as names

_SENTENCE_FILES = (names.MODULES, names.SENTENCE_CONFIG, names.PROMPTS_CONFIG)
_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_Finder = Callable[[Artifact, Artifact], Iterable[ChangedField]]


def _faults(comparison: Comparison, find: _Finder, *files: str) -> Iterator[Fault]:
    """One fault for each effect in each file. `files` must be readable, or their keys would seem to be absent."""
    reference = comparison.reference.artifact
    for name, model in comparison.sides.items():
        if unread := [file for file in files if file in model.artifact.unread]:
            raise UncheckedError(f"{unread[0]} of {name} cannot be read")
    changes = list(find(reference, comparison.candidate.artifact))
    if changes and comparison.repaired is not comparison.candidate:
        remaining = {change.field.key for change in find(reference, comparison.repaired.artifact)}
        changes = [change for change in changes if change.field.key in remaining]
    groups: dict[tuple[str, ...], list[ChangedField]] = {}
    for change in changes:
        groups.setdefault((change.file, change.effect, change.severity), []).append(change)
    return (_fault(group, comparison, _lost_file(group, comparison, files)) for group in groups.values())


def _lost_file(changes: list[ChangedField], comparison: Comparison, files: Sequence[str]) -> str | None:
    """The reference's file that these keys went missing with. One that transformers made afresh counts as lost."""
    reference, candidate = comparison.reference.artifact, comparison.candidate.artifact
    missing = {str(it.field.path[0]) for it in changes if it.field.found is ABSENT}
    for file in (file for file in files if file in reference.documents):
        is_made_afresh = [side.document(file).get("_from_model_config") for side in (reference, candidate)] == [
            None,
            True,
        ]
        is_gone = file not in candidate.documents or is_made_afresh
        if is_gone and missing & {file, *reference.document(file)}:
            return file
    return None


def _restoring(lost_file: str, comparison: Comparison) -> list[Edit]:
    """modules.json comes with the configs that it needs. A fine-tune keeps its own BOS, EOS and padding."""
    reference, candidate = comparison.reference.artifact, comparison.repaired.artifact
    documents = {lost_file: reference.documents[lost_file]}
    if lost_file == names.MODULES:
        needed = (it for it in reference.documents if it in _SENTENCE_FILES or POOLING_CONFIG.fullmatch(it))
        documents |= {file: reference.documents[file] for file in needed if file not in candidate.documents}
    elif lost_file == names.GENERATION_CONFIG and comparison.is_ancestor:
        own = candidate.document(names.CONFIG)
        documents[lost_file] = documents[lost_file] | {key: own[key] for key in _ID_KEYS if own.get(key) is not None}
    return [Edit("document", document, file) for file, document in documents.items()]


def _fault(changes: list[ChangedField], comparison: Comparison, lost_file: str | None) -> Fault:
    first, others = changes[0], changes[1:]
    # A fine-tune chooses its own lengths, padding and sampling, but nobody means to lose a file.
    may_be_chosen = comparison.is_ancestor and first.severity == "warning" and not lost_file
    severity = "note" if may_be_chosen else first.severity
    cause = [f"the reference's {lost_file} was lost"] if lost_file and lost_file != first.field.key else []
    sides = comparison.reference.artifact, comparison.repaired.artifact
    is_absent = lost_file and lost_file not in sides[1].documents
    edits = (
        _restoring(lost_file, comparison)
        if lost_file and is_absent
        else copying([it.field for it in changes], *sides, first.file)
    )
    advice = f"copy the reference's values into {first.file}, unless you changed them on purpose"
    return Fault(
        f"{first.effect}: {first.field}" + (f"; and {count(others, 'more key')}" if others else ""),
        first.file if first.field.key == first.file else Location(first.field.key, first.file),
        severity,
        help="" if severity == "note" else f"copy the reference's {lost_file}" if is_absent else advice,
        notes=[*cause, *(str(change.field) for change in others[: 2 * SAMPLE_COUNT])],
        evidence={"keys": [change.field.key for change in changes[:64]]},
        subjects={
            Named("file", it.file) if it.field.key == it.file and it.field.found is ABSENT else it.subject
            for it in changes
        },
        edits=[] if severity == "note" else edits,
        verdict=first.verdict,
    )


@rule(Stage.CHAT, reads=["files"], effect="encodes", fix="sometimes", needs=[needs.FOLDER, needs.ROLES], may_drift=True)
def tokenizer_config_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A setting of tokenizer_config.json or special_tokens_map.json differs from the reference's.

    Harm: texts are cut, padded or returned differently. An absent key counts as its default. A key that tokcheck
    does not know is a warning if its value changed, and a note if only one side has it.
    Example: `padding_side` set to `right` for training, and saved with the model.
    Fix: copy the reference's value (unsafe: the change may be meant).
    """
    yield from _faults(comparison, differences.tokenizer_changes)


@rule(
    Stage.CHAT,
    reads=["network files", "files"],
    effect="stops",
    fix="sometimes",
    needs=[needs.FOLDER, needs.GENERATION],
    may_drift=True,
)
def generation_config_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """`generate` starts from other settings than in the reference.

    Harm: answers are sampled, limited or penalised differently. Another decoder start token is an error.
    Example: a quantized copy without generation_config.json, which decodes greedily and repeats itself.
    Fix: copy the reference's values (unsafe: the change may be meant), or the file that was lost (safe).
    """
    yield from _faults(comparison, differences.generation_changes, names.GENERATION_CONFIG, names.CONFIG)


@rule(
    Stage.CHAT,
    reads=["network files", "files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER],
    may_drift=True,
)
def config_id_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A token id in config.json differs from the reference's.

    Harm: an error for the placeholder of an image, a video or a sound. Others affect padding, training or converters.
    Example: `image_token_index` reset to the class's default by a merge.
    Fix: copy the reference's id (unsafe).
    """
    yield from _faults(comparison, differences.id_changes, names.CONFIG)


@rule(
    Stage.CHAT,
    reads=["network files", "files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER],
    may_drift=True,
)
def processor_config_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The processor's settings differ from the reference's, or their file is gone.

    Harm: images and sound are resized, normalized or counted differently from the training data.
    Example: `max_pixels` lowered to save memory in training, and saved with the model.
    Fix: copy the reference's values (unsafe: the change may be meant), or the file that was lost (safe).
    """
    yield from _faults(comparison, differences.processor_changes, *names.PROCESSOR_CONFIGS)


@rule(
    Stage.CHAT,
    reads=["network files", "files"],
    effect="computes",
    fix="sometimes",
    needs=[needs.FOLDER],
    may_drift=True,
    explains_run="in sentence vectors",
)
def sentence_config_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The modules, pooling, prompts or length limit of a sentence-transformers model differ.

    Harm: the embeddings change. Another pooling mode is an error.
    Example: a copy saved by transformers alone, which sentence-transformers then pools by the mean.
    Fix: copy the reference's values (unsafe), or the files that were lost (safe).
    """
    yield from _faults(comparison, differences.sentence_changes, *_SENTENCE_FILES)
