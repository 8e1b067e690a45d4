"""What other programs get from a folder's tokenizer files, where transformers does not notice a difference."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.for_pair import in_contexts
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.compare.runner import run_rules
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import SAMPLE_COUNT, listing
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import Model

_MOST_TRIED = 32


@rule(Stage.DECODING, reads=["files"], effect="encodes", fix="sometimes", needs=[needs.FOLDER], may_drift=True)
def second_tokenizer_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A second tokenizer file, such as the tokenizer.model beside a tokenizer.json, behaves unlike the reference's.

    Harm: transformers does not notice, but llama.cpp's converter and slow tokenizers read that file.
    Example: a tokenizer.model that a script saved again with another normalizer.
    Fix: copy the reference's file (safe), if it is a SentencePiece model.
    """
    source, folder = comparison.reference.artifact, comparison.repaired.artifact
    for file, part in folder.parts.items():
        original = source.parts.get(file)
        if file == folder.main_file or original is None or original.content == part.content:
            continue
        outcome = run_rules(resolve(original), resolve(part), comparison.run)
        findings = outcome.ledger.findings()
        found = [it for it in findings if it.severity != "note" and it.blame == "candidate" and it.path == part.path]
        example = outcome.pair.counterexample if outcome.pair else None
        yield Fault(
            f"tools that read {file} will not tokenize like the reference: {found[0].message}"
            if found
            else f"{file} differs from the reference's, with no effect on any probe",
            file,
            "warning" if found else "note",
            help=f"copy the reference's {file}" if found else "",
            notes=[finding.message for finding in found[1:SAMPLE_COUNT]],
            evidence={"rules": [finding.rule for finding in found], **({"text": example["text"]} if example else {})},
            subjects=[Named("file", file)],
            edits=[Edit("file", original, file)]
            if found and original.format is part.format is Format.SENTENCEPIECE
            else [],
            verdict="equivalent",
        )


@rule(
    Stage.DECODING,
    reads=["files"],
    effect="encodes",
    fix="always",
    needs=[needs.TOKENIZER_JSON, needs.encoder],
    may_drift=True,
)
def added_entry_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """An entry of tokenizer.json's `added_tokens` differs, and it shows only in programs that read that file alone.

    Harm: transformers restores the entry from the configs. `tokenizers`, and servers built on it, split the token or
    print it differently.
    Example: `</s>` dropped from `added_tokens`, and still listed in tokenizer_config.json.
    Fix: copy the reference's entry (safe).
    """
    reference, candidate = (resolve(model.artifact.main) for model in (comparison.reference, comparison.repaired))
    one, other = reference.vocab, candidate.vocab
    ids = [
        i
        for i in reference.whole_ids
        if candidate.text_of(i) == one.texts[i]
        and (one.kinds[i], one.matching.get(i)) != (other.kinds[i], other.matching.get(i))
    ]
    if ids := [i for i in ids[:_MOST_TRIED] if _behaviour(reference, i) != _behaviour(candidate, i)]:
        yield Fault(
            f"programs that read tokenizer.json alone match or print {listing(map(candidate.describe, ids))} "
            "differently from the reference",
            comparison.candidate.locate("kinds"),
            "warning",
            help="copy these entries of `added_tokens` from the reference",
            evidence={"ids": ids},
            subjects=ids,
            edits=[_copying_entries(ids, comparison.reference.artifact, comparison.repaired.artifact)],
            verdict="different",
        )


def _copying_entries(ids: list[int], reference: Artifact, candidate: Artifact) -> Edit:
    wanted, found = (side.main.content.get("added_tokens") or [] for side in (reference, candidate))
    entries = [*(it for it in found if it["id"] not in ids), *(it for it in wanted if it["id"] in ids)]
    return Edit("key", sorted(entries, key=lambda it: it["id"]), Location("added_tokens", candidate.main_file).edit_key)


def _behaviour(model: Model, token_id: int) -> list[object]:
    texts = in_contexts([model.text_of(token_id)])
    return [model.encode_many(texts), *(model.decode_many([[token_id]], skip) for skip in (False, True))]
