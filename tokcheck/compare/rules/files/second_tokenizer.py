"""The tokenizer files of a folder that transformers does not use, and other tools do."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Named, Stage, rule
from tokcheck.compare.runner import run_rules
from tokcheck.model.display import SAMPLE_COUNT
from tokcheck.runtimes.registry import resolve


@rule(Stage.DECODING, needs=[needs.FOLDER], may_drift=True)
def second_tokenizer_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A second tokenizer file, such as the tokenizer.model beside a tokenizer.json, behaves unlike the reference's.

    Harm: transformers does not notice, but llama.cpp's converter and slow tokenizers read that file.
    Example: a tokenizer.model that a script saved again with another normalizer.
    Fix: copy the reference's file.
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
            f"tools that read {file} get another tokenizer than the reference's: {found[0].message}"
            if found
            else f"{file} differs from the reference's, with no effect on any probe",
            file,
            "warning" if found else "note",
            help=f"copy the reference's {file}" if found else "",
            notes=[finding.message for finding in found[1:SAMPLE_COUNT]],
            evidence={"rules": [finding.rule for finding in found], **({"text": example["text"]} if example else {})},
            subjects=[Named("file", file)],
            verdict="equivalent",
        )
