"""Runs every rule over a model and its reference, if it has one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from tokcheck.compare.catalog import all_rules
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.explaining import judge_outputs
from tokcheck.compare.gate import faults_of
from tokcheck.compare.ledger import Entry, Ledger
from tokcheck.compare.lineage import Relation, additions_of, lineage_of
from tokcheck.compare.needs import CANDIDATE, REFERENCE, Unmet
from tokcheck.compare.novelty import as_out_of_date, may_be_newer
from tokcheck.compare.probes.counterexamples import counterexample, find_differing_text
from tokcheck.compare.resaving import RESAVED
from tokcheck.compare.reuse import concerns_the_file, shared_part
from tokcheck.compare.rule import Fault, Rule, Stage
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.compare.solo import SoloRun, gives_roles_to_real_tokens
from tokcheck.compare.verdict import tensor_count, verdict_on
from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.model.artifact import Format
from tokcheck.model.display import quote
from tokcheck.model.errors import EncodeError
from tokcheck.model.parts import Gap
from tokcheck.model.report import Finding, Pair
from tokcheck.model.run import Run
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.runtime import Model

_UNTRIED_NOTE = "one side cannot encode, so it is not known whether any text is affected"
_NO_REFERENCE = Unmet("there is no reference to compare with", Gap.OTHER_KIND)


class Objection(NamedTuple):
    """Why `fix` must copy nothing from the reference."""

    finding: Finding
    yields_to_unsafe: bool


class Outcome(NamedTuple):
    path: str
    pair: Pair | None
    ledger: Ledger
    same_as: str | None = None  # an earlier file with the same tokenizer
    objection: Objection | None = None


def run_rules(
    reference: Model | None,
    model: Model,
    run: Run | None = None,
    more_probes: Sequence[str] = (),
    earlier: Outcome | None = None,
) -> Outcome:
    """`earlier` is the outcome for a file with the same tokenizer, whose findings need not be sought again."""
    run = run or Run()
    shared = shared_part(earlier.ledger, earlier.path, model.path) if earlier else None
    rules = [rule for rule in all_rules() if shared is None or concerns_the_file(rule)]
    ledger, comparison, is_source = shared or Ledger(), None, False
    if reference is not None:
        comparison = Comparison(reference, model, run)
        _run_pair_rules(
            [rule for rule in rules if rule.paired and rule.stage < Stage.OUTPUTS], comparison, ledger, more_probes
        )
        is_source = lineage_of(comparison).relation is Relation.SOURCE and not comparison.is_ancestor
    else:
        ledger.idle.update({rule.name: _NO_REFERENCE for rule in rules if rule.paired})
    SoloRun(model, ledger, run, reference, is_source).run(rule for rule in rules if not rule.paired)
    if comparison:
        judge_outputs([rule for rule in rules if rule.stage is Stage.OUTPUTS], comparison, ledger)
    # This comes last, because an edit that is not offered still shows which findings follow from which.
    objection = _limit_edits(comparison, ledger) if comparison else None
    if earlier and shared is not None:
        tensors = tensor_count(comparison) if comparison else None
        pair = earlier.pair and replace(earlier.pair, candidate=model.path, tensors=tensors)
        return Outcome(model.path, pair, ledger, earlier.path, objection)
    if reference is not None:
        _warn_about_reference(reference, ledger, run)
    pair = verdict_on(comparison, ledger) if comparison else None
    return Outcome(model.path, pair, ledger, earlier.path if earlier else None, objection)


def judge_projector(model: Model, projector: Model, run: Run) -> Ledger:
    """`model` is the one that it is served with, or the source of both. A projector has no tokenizer to judge."""
    ledger, comparison = Ledger(), Comparison(model, projector, run)
    for rule in (rule for rule in all_rules() if rule.judges_projectors):
        if model.artifact.format is Format.FOLDER or "tensors" not in rule.reads:
            for fault in faults_of(rule, comparison, run, partial(ledger.skip, rule, projector.path)):
                ledger.add(Entry(rule, fault, projector.path), None)
    return ledger


def _limit_edits(comparison: Comparison, ledger: Ledger) -> Objection | None:
    """Drops the edits copied from the reference, or marks them unsafe, unless it is known to be the source."""
    relation = lineage_of(comparison).relation
    additions = additions_of(comparison) if comparison.is_ancestor and relation is not Relation.OTHER_MODEL else None
    for entry in (entry for entry in ledger.entries if entry.rule.paired):
        if relation in (Relation.OTHER_MODEL, Relation.ANCESTOR):
            entry.edits = []
        elif additions and any(map(additions.are_harmed_by, entry.edits)):
            entry.edits, entry.fault = [], replace(entry.fault, help="")
        elif comparison.is_ancestor or relation is Relation.UNCONFIRMED:
            entry.edits = [replace(edit, safe=False) for edit in entry.edits]
    for entry in (entry for entry in ledger.entries if entry.fault.doubts_source):
        finding = replace(entry.finding(), severity="error", consequences=())
        return Objection(finding, yields_to_unsafe=relation is Relation.UNCONFIRMED)
    return None


def _run_pair_rules(rules: list[Rule], comparison: Comparison, ledger: Ledger, more_probes: Sequence[str]) -> None:
    reference, candidate = comparison.reference, comparison.candidate
    have_ids = reference.shows("ids") and candidate.shows("ids")
    if more_probes:
        comparison.add_probes(list(more_probes))
    for rule in rules:
        if rule.stage <= Stage.TABLE or not have_ids or comparison.alignment.is_related:
            _run_pair_rule(rule, comparison, ledger)
        else:
            ledger.skip(rule, candidate.path, Unmet("the tokenizers are unrelated"))


def _run_pair_rule(rule: Rule, comparison: Comparison, ledger: Ledger) -> None:
    path = comparison.candidate.path
    source = None if comparison.is_ancestor else comparison.reference
    for fault in faults_of(rule, comparison, comparison.run, partial(ledger.skip, rule, path)):
        if fault.unknown_name and may_be_newer(comparison.candidate, source):
            ledger.skip(rule, path, Unmet(f"tokcheck does not know {fault.unknown_name}"))
            continue
        entry = _prove_and_repair(Entry(rule, fault, path), comparison)
        ledger.add(entry, ledger.cause_of(entry))


def _prove_and_repair(entry: Entry, comparison: Comparison) -> Entry:
    """Looks for a counterexample, then repairs or avoids the fault so that later rules do not report it again."""
    fault = entry.fault
    after = comparison.attempt(fault.edits) if fault.edits else None
    proof, entry.counterexample = _prove(comparison, fault, after)
    if proof is not None and (exceptions := list(_exceptions_on(comparison, proof))):
        entry.fault = fault = replace(fault, notes=[*fault.notes, *exceptions])
    if fault.unproven and proof is None:
        if comparison.can_encode:
            entry.fault = fault = replace(fault, severity=fault.unproven, notes=[*fault.notes, "no probe is affected"])
        elif not comparison.candidate.encode_error or not after or after.encode_error:
            entry.fault = fault = replace(fault, severity="warning", notes=[*fault.notes, _UNTRIED_NOTE])
    if fault.severity == "note":
        return entry
    if "pipeline" in entry.rule.reads and fault.severity == "error" and (excuse := _reason_harmless(comparison, fault)):
        entry.fault = fault = replace(
            fault, severity="warning", notes=[*fault.notes, excuse], evidence=fault.evidence | RESAVED
        )
    if after is not None:
        comparison.repaired = after
        is_offered = gives_roles_to_real_tokens(after, fault.edits) and not fault.withholds_edits
        entry.edits = list(fault.edits) if is_offered else []
    elif fault.workaround:
        if comparison.can_encode:
            comparison.work_around(fault.workaround)
    elif entry.rule.is_about_tokens:
        comparison.explained_ids.update(subject for subject in fault.subjects if isinstance(subject, int))
    if comparison.is_ancestor and entry.rule.may_drift and _concerns_added_tokens(comparison, entry):
        entry.is_drift, entry.fault = True, replace(fault, severity="warning")
        if additions_of(comparison).explain(entry.rule, fault):
            entry.edits, entry.fault = [], replace(fault, severity="note", help="")
    return entry


def _prove(comparison: Comparison, fault: Fault, after: Model | None) -> tuple[str | None, dict[str, Any] | None]:
    try:
        text = find_differing_text(comparison, fault, after) if fault.probes else None
        if text is None:
            return None, None
        return text, counterexample(comparison.reference, comparison.candidate, text, fault.add_special)
    except EncodeError:
        return None, None


def _exceptions_on(comparison: Comparison, text: str) -> Iterator[str]:
    for name, model in ((REFERENCE, comparison.reference), (CANDIDATE, comparison.candidate)):
        if not model.encode_error and (message := model.why_fails(text)):
            yield f"{name} fails on this text with the exception {quote(message, 200)}"


def _reason_harmless(comparison: Comparison, fault: Fault) -> str | None:
    """Why a difference is harmless, if the tool that made the candidate gives the same ids for the reference too."""
    candidate = comparison.candidate
    if not fault.probes or candidate.encode_error:
        return None
    resaved = candidate.runtime.resaved(candidate, comparison.reference)
    if resaved is None or resaved.model.encode_error:
        return None
    # A fine-tune has learned the new ids. A model that was only saved again has not, so everyday text must agree.
    if resaved.may_be_trained and not comparison.is_ancestor and comparison.differing(EVERYDAY):
        return None
    agrees = resaved.model.encode_many(fault.probes) == candidate.encode_many(fault.probes)
    return resaved.reason if agrees else None


def _concerns_added_tokens(comparison: Comparison, entry: Entry) -> bool:
    """A descendant may add and rename special tokens, but not ordinary ones."""
    if not entry.rule.is_about_tokens:
        return True
    inherited, own = set(comparison.reference.whole_ids), set(comparison.candidate.whole_ids)
    ids = (subject for subject in entry.fault.subjects if isinstance(subject, int))
    return all(i in inherited or (i in own and _is_spare(comparison.reference.vocab, i)) for i in ids)


def _is_spare(vocab: Vocab, token_id: int) -> bool:
    """An added token may take a new id, or a reserved one such as `<unused0>`, but not a word's."""
    if token_id >= len(vocab.texts) or vocab.is_placeholder(token_id):
        return True
    kind = vocab.kind(token_id)
    return kind == Kind.UNUSED or (kind != Kind.BYTE and bool(MARKER_SHAPE.fullmatch(vocab.texts[token_id])))


def _warn_about_reference(reference: Model, ledger: Ledger, run: Run) -> None:
    inherited = {entry.fingerprint for entry in ledger.entries if entry.fault.blame == "reference"}
    for rule in (rule for rule in all_rules() if rule.on_reference):
        skips: list[Unmet] = []
        for fault in faults_of(rule, reference, run, skips.append, REFERENCE):
            if fault.unknown_name and may_be_newer(reference, None):
                fault = as_out_of_date(fault)
            entry = Entry(rule, replace(fault, severity=fault.in_reference, blame="reference"), reference.path)
            if fault.severity != "note" and entry.fingerprint not in inherited and not entry.is_quiet:
                ledger.add(entry, None)
        for unmet in (unmet for unmet in skips if unmet.gap is Gap.UNKNOWN and reference.shows("ids")):
            ledger.skip(rule, reference.path, unmet)
