"""What every finding owes its reader: a true proof, and edits that work."""

from collections import Counter
from functools import cache
from pathlib import Path

import tokcheck
from tests.support import FIXTURES, problems
from tokcheck.api.inputs import open_model
from tokcheck.compare.runner import run_rules
from tokcheck.editing.apply import apply

# A Llama folder with another space prefix than its class builds rightly gets this warning too.
CLASS_REBUILD = "class-replaces-pipeline"
_load_fixture = cache(tokcheck.load)


def loaded(*sources):
    """A loaded tokenizer remembers what it has encoded, which spares most of each later comparison."""
    return [
        source
        if not isinstance(source, Path)
        else (_load_fixture if FIXTURES in source.parents else tokcheck.load)(source)
        for source in sources
    ]


def assert_passes(reference, candidate, besides=()):
    report = tokcheck.compare(*loaded(reference, candidate))
    assert [found for found in problems(report) if found[0] not in besides] == []
    return report


def assert_finds(reference, candidate, rule, severity="error", blame="candidate", proof=True, fix="safe", besides=()):
    """The rule gives the only finding above a note, or the note that is asked for. `besides` may give warnings."""
    reference, candidate = loaded(reference, candidate)
    report = tokcheck.compare(reference, candidate)
    shown = [found for found in problems(report) if found[0] not in besides or found[1] == "error"]
    assert shown == [(rule, severity)] * (severity != "note"), [finding.message for finding in report.findings]
    (finding,) = [found for found in report.findings if found.rule == rule and found.severity == severity]
    assert (finding.blame, finding.fix, "counterexample" in finding.evidence) == (blame, fix, proof)
    assert_proofs_hold(reference, candidate, report)
    assert_edits_mend(reference, candidate)
    return finding


def proof_text(finding):
    return finding.evidence["counterexample"]["text"]


def assert_proofs_hold(reference, candidate, report):
    findings = [item for finding in report.findings for item in (finding, *finding.consequences)]
    examples = [report.pairs[0].counterexample, *(finding.evidence.get("counterexample") for finding in findings)]
    models = list(map(open_model, loaded(reference, candidate)))
    for example in filter(None, examples):
        expected, found = (model.encode(example["text"], example["add_special"]) for model in models)
        assert expected != found
        assert (example["reference"]["ids"], example["candidate"]["ids"]) == (expected, found)


def assert_edits_mend(reference, candidate):
    """Each finding's edits, applied in turn, remove it and bring no new error."""
    source, model = map(open_model, loaded(reference, candidate))
    entries = before = run_rules(source, model).ledger.entries
    for entry in (entry for entry in entries if entry.edits and entry.path == model.path):
        model = apply(model, entry.edits)
        after = run_rules(source, model).ledger.entries
        remaining = [other.fault.message for other in after if other.fingerprint == entry.fingerprint]
        assert not remaining, f"{entry.rule.name} outlives its edits"
        assert not _errors(after) - _errors(before), f"the edits of {entry.rule.name} bring a new error"
        before = after


def _errors(entries):
    return Counter(entry.rule.name for entry in entries if entry.severity == "error")
