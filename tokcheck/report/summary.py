"""The sentences that all formats share: verdicts, counts, skips and edits. They are not escaped unless it says so."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from tokcheck.model.computation import Computation
from tokcheck.model.display import count, escape, listing, quote, quote_exactly, shorten
from tokcheck.model.report import WHOLE_FILE, Change, Checked, FixReport, Pair, Report, TensorCount
from tokcheck.report.cards import (
    LIMITS_VERDICT,
    Example,
    ReleaseTable,
    cards,
    differs_only_by_limits,
    example_of,
    is_shown,
)
from tokcheck.report.encodings import corpus_lines, data_lines
from tokcheck.report.overview import abilities_text
from tokcheck.report.running import run_lines
from tokcheck.report.style import Style
from tokcheck.report.versions import table_rows, verdict_lines

_WHAT_A_SOURCE_SHOWS = "only its source can show an old template, changed tokens or other weights"


class Conclusion(NamedTuple):
    """What was checked and, if it was compared, the verdict."""

    heading: str
    verdict: str = ""
    reason: str = ""
    example: Example | None = None  # None if a finding already shows it
    measurements: tuple[str, ...] = ()  # escaped lines about a corpus, a training set or a run
    run: Computation | None = None


def verdict_text(pair: Pair) -> str:
    if pair.counterexample:
        return f"{quote_exactly(pair.counterexample['text'])} gets other ids"
    return {
        "identical": "tables and pipeline are the same, so every input gives the same ids",
        "equivalent": f"stored differently, but the ids are the same on {count(pair.probes, 'probe')}",
        "different": "some text gets other ids",
        "unknown": "the ids of one side are not known",
    }[pair.verdict]


def outcomes(report: Report) -> list[Conclusion]:
    """For several files, lists only examples and corpus results, because the table of files shows the rest."""
    release = ReleaseTable(report)
    if not release.is_several:
        versions = tuple(line for it in report.checked for line in verdict_lines(it))
        compared = [
            _outcome(f"{p.candidate} ({p.runtimes[1]}) against {p.reference} ({p.runtimes[0]})", p, report, versions)
            for p in report.pairs
        ]
        return compared or [
            Conclusion(
                f"{it.path} ({it.runtime})", measurements=(*_ability_lines(it), *verdict_lines(it), *_data_lines(it))
            )
            for it in report.checked
        ]
    groups: dict[str, list[Pair]] = defaultdict(list)
    for pair in report.pairs:
        pair = replace(pair, run=None) if pair.run and pair.run.answer == "as expected" else pair
        if (outcome := _outcome("", pair, report)).example or outcome.measurements:
            groups[repr(outcome)].append(pair)
    trained = [Conclusion(release.name(it.path), measurements=_data_lines(it)) for it in report.checked if it.data]
    compared = [_outcome(release.names([p.candidate for p in ps]), ps[0], report) for ps in groups.values()]
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for checked in report.checked:
        alike[tuple(verdict_lines(checked))].append(checked.path)
    versioned = [Conclusion(release.names(paths), measurements=lines) for lines, paths in alike.items() if lines]
    return [*trained, *compared, *versioned]


def version_tables(report: Report) -> list[tuple[str, list[Sequence[str]]]]:
    """The rows of each table, under the names of the files that share it. A single model's has no heading."""
    release, alike = ReleaseTable(report), defaultdict(list)
    for checked in (it for it in report.checked if it.runs_on):
        alike[tuple(table_rows(checked.runs_on))].append(checked.path)
    return [(release.names(paths) if release.is_several else "", list(rows)) for rows, paths in alike.items()]


def _ability_lines(checked: Checked) -> tuple[str, ...]:
    return (f"a chat model: {line}",) if (line := abilities_text(checked.abilities)) else ()


def _data_lines(checked: Checked) -> tuple[str, ...]:
    data = checked.data
    return tuple(data_lines(data, any(bucket["is_cut"] for bucket in data["lengths"]))) if data else ()


def _tensor_lines(tensors: TensorCount | None) -> Iterator[str]:
    if tensors and tensors.not_compared:
        names = listing((quote(name, 80) for name in tensors.not_compared), 2)
        reason = escape(tensors.reason or "")
        yield f"tensors: {tensors.compared:,} of {tensors.total:,} compared; not {names}: {reason}"
    elif tensors:
        yield f"tensors: all {tensors.total:,} compared"


def _source_lines(source: dict[str, Any] | None) -> Iterator[str]:
    if source is None:
        return
    what = "an ancestor, used as with --base" if source["is_ancestor"] else "source"
    place = ", as the Hub's cache holds it" if source["is_from_cache"] else ""
    unseen = (
        "" if source["is_ancestor"] or "weights" in source["confirmed_by"] else "; there were no weights to compare"
    )
    agreeing = " and ".join(", ".join(source["confirmed_by"]).rsplit(", ", 1))
    yield escape(f"{what}: {source['repository']}{place}; {source['reason']}; confirmed by {agreeing}{unseen}")
    for change in source["out_of_date"]:
        commit = f"{quote(change['title'])}, {change['commit'][:7]}"
        lack = f"it lacks the source's change to {escape(change['location'])}"
        yield f"out of date since {change['since']}: {lack} ({commit})"


def _outcome(heading: str, pair: Pair, report: Report, versions: Sequence[str] = ()) -> Conclusion:
    is_drawn = any(example_of(finding) == pair.counterexample for finding in report.findings)
    lines = (
        *_source_lines(pair.source),
        *_tensor_lines(pair.tensors),
        *versions,
        *(corpus_lines(pair.corpus) if pair.corpus else ()),
        *(run_lines(pair.run) if pair.run else ()),
    )
    if differs_only_by_limits(pair, report):
        reason = f"{verdict_text(pair)}, and no change to the file mends that"
        return Conclusion(heading, LIMITS_VERDICT, reason, None, lines, pair.run)
    example = None if is_drawn else pair.counterexample
    return Conclusion(heading, pair.verdict, verdict_text(pair), example, lines, pair.run)


def tally(report: Report, verbose: bool = True) -> str:
    counts = Counter(card.finding.severity for card in cards(report))
    parts = [count(counts[severity], severity) for severity in ("error", "warning", "note") if counts[severity]]
    hint = "" if all(is_shown(finding, report, verbose) for finding in report.findings) else " (-v lists the notes)"
    checked = {item.path for item in report.checked}
    extras = (
        ({failure.path for failure in report.errors} - checked - {""}, "file", "not checked"),
        ({skip.path for skip in report.skipped if skip.rule == WHOLE_FILE}, "file", "skipped"),
        ({skip.rule for skip in report.skipped} - {WHOLE_FILE}, "rule", "skipped"),
    )
    found = [", ".join(parts) or "no findings"] if checked or parts else []
    clauses = [
        *found,
        *_hidden_and_regraded(report),
        *(f"{count(things, noun)} {status}" for things, noun, status in extras if things),
    ]
    return ("; ".join(clauses) or "no model was read") + hint


def brief_tally(report: Report) -> str:
    """Leaves out what `unshown_line` counts."""
    findings = tuple(it for it in report.findings if is_shown(it, report, False) or "original_severity" in it.evidence)
    return tally(replace(report, findings=findings, skipped=tuple(it for it in report.skipped if not it.is_natural)))


def unshown_line(report: Report) -> str:
    """What only `-v` prints, in one line. It is empty if there is nothing."""
    notes = [card.finding for card in cards(report) if not is_shown(card.finding, report, False)]
    limits = sum(finding.blame == "runtime" for finding in notes)
    parts = [f"{count(limits, 'limit')} of the runtime"] if limits else []
    if len(notes) > limits:
        parts.append(count(len(notes) - limits, "note"))
    if natural := [skip for skip in report.skipped if skip.is_natural]:
        [(reason, _)] = Counter(skip.reason for skip in natural).most_common(1)
        parts.append(f"{count({skip.rule for skip in natural}, 'skipped rule')} ({shorten(reason, 80)})")
    return f"-v also shows {', '.join(parts)}" if parts else ""


def _hidden_and_regraded(report: Report) -> list[str]:
    statuses = Counter(f"hidden by the {item.by}" for item in report.hidden)
    statuses.update("regraded by the configuration" for c in cards(report) if "original_severity" in c.finding.evidence)
    return [f"{number:,} {status}" for status, number in statuses.items()]


def status_word(report: Report) -> str:
    if not report.checked and (report.ok or report.skipped):
        return "nothing was checked"
    if report.ok and report.not_encoded:
        return "the ids were not checked, and the rest passed"
    return ("passed", "failed", "could not finish")[report.exit_status]


def status_tone(report: Report) -> str:
    return "error" if not report.ok else "good" if report.checked and not report.not_encoded else "warning"


def next_steps(report: Report) -> list[tuple[str, str]]:
    """Each is a label and a command."""
    comparing = [(_WHAT_A_SOURCE_SHOWS, command) for command in report.compare_commands]
    return [*comparing, *((_purpose_of(command), command) for command in report.fix_commands)]


def _purpose_of(command: str) -> str:
    if " --data " in command:
        return "to clean the data" + (", dropping rows" if " --unsafe" in command else "")
    return "with the unsafe repairs" if " --unsafe" in command else "to repair"


def error_lines(report: Report) -> list[str]:
    return [": ".join(filter(None, (failure.path, failure.message))) for failure in report.errors]


def not_encoded_lines(report: Report) -> list[str]:
    return [f"{failure.path} cannot be encoded: {shorten(failure.message, 200)}" for failure in report.not_encoded]


def hidden_lines(report: Report) -> list[str]:
    return [
        f"{item.finding.rule} in {item.finding.path}, by the {item.by}{item.reason and f': {item.reason}'}"
        for item in report.hidden
    ]


def skipped_files(report: Report) -> list[str]:
    return [f"{skip.path}: {skip.reason}" for skip in report.skipped if skip.rule == WHOLE_FILE]


def skip_lines(report: Report, verbose: bool) -> list[str]:
    """The skipped rules: a line for each reason. Unless `verbose`, it is one line, for the reason of most."""
    groups: dict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(lambda: ({}, {}))
    for skip in report.skipped:
        if skip.rule != WHOLE_FILE:
            rules, paths = groups[skip.reason]
            rules[skip.rule] = paths[skip.path] = None
    release, lines = ReleaseTable(report), []
    reasons = sorted(groups, key=lambda reason: -len(groups[reason][0]))
    for reason in reasons:
        rules, paths = groups[reason]
        is_some = release.is_several and set(paths) != {checked.path for checked in report.checked}
        files = f" for {release.names(paths, verbose)}" if is_some else ""
        lines.append(f"{listing(rules, len(rules) if verbose else 2)}{files}: {reason}")
    if verbose or len(lines) < 2:
        return lines
    rest = {rule for reason in reasons[1:] for rule in groups[reason][0]}
    return [f"{lines[0]}; -v lists {len(rest)} more"]


class EditLine(NamedTuple):
    location: str
    old: str
    new: str
    reason: str


def edit_lines(report: FixReport, style: Style, is_plan: bool) -> Iterator[str]:
    """The lines are escaped."""
    for heading, edits in edit_groups(report, is_plan):
        yield style("bold", escape(heading))
        for edit in edits:
            reason = style("dim", edit.reason and f"  [{edit.reason}]")
            yield f"  {edit.location}: {style('candidate', edit.old)} -> {style('reference', edit.new)}{reason}"
    yield from map(escape, edit_remarks(report, is_plan))


def edit_groups(report: FixReport, is_plan: bool) -> list[tuple[str, tuple[EditLine, ...]]]:
    """A heading and its edits, which are escaped. Files that get the same edits share a heading."""
    groups: dict[tuple[EditLine, ...], list[str]] = {}
    for path, changes in groupby(report.edits, key=lambda change: change.path):
        groups.setdefault(tuple(map(_edit_line, changes)), []).append(path)
    verb, release = "changed a copy of" if _wrote_copy(report) else "changed", ReleaseTable(report)
    return [(f"{'would change' if is_plan else verb} {release.names(paths)}", edits) for edits, paths in groups.items()]


def _wrote_copy(report: FixReport) -> bool:
    """The report checks what was written. If that is none of the inputs, the edits went to a copy."""
    inputs = {change.path for change in report.edits}
    return bool(report.written) and inputs.isdisjoint(checked.path for checked in report.checked)


def _edit_line(change: Change) -> EditLine:
    reason = f"{change.rule}{'' if change.safe else ', unsafe'}" if change.rule else ""
    return EditLine(escape(change.location), _shown(change.old), _shown(change.new), reason)


def edit_remarks(report: FixReport, is_plan: bool) -> Iterator[str]:
    if not report.edits and not report.notices:
        is_waiting = any(it.fix == "unsafe" and it.severity != "note" for it in report.findings)
        yield "nothing to change without --unsafe" if is_waiting else "nothing to change"
    yield from dict.fromkeys(report.notices)
    if report.written:
        yield f"wrote {listing(report.written, 8)}" + ("" if _wrote_copy(report) else "; `tokcheck undo` takes it back")
    elif report.edits and is_plan:
        yield "nothing was written: add -o OUT" + ("" if _is_about_data(report) else " or --in-place")
    yield from _what_is_left(report)


def _is_about_data(report: FixReport) -> bool:
    return any(checked.data for checked in report.checked)


def _what_is_left(report: FixReport) -> Iterator[str]:
    distinct = (card.finding for card in cards(report))
    left = [f for f in distinct if f.fingerprint in report.unfixed and f.severity != "note"]
    guesses = [finding for finding in left if finding.fix == "unsafe"]
    beyond = [finding for finding in left if finding.fix is None and finding.severity == "error"]
    conflicting = [finding for finding in left if finding.fix == "safe"]
    advice = "convert again" if report.pairs else "name the source with --from, or convert again"
    if _is_about_data(report):
        conflicting, advice = [], "see the help of each"
    for findings, text in (
        (guesses, "left for --unsafe"),
        (conflicting, "left because the edit depends on one that was not made"),
        (beyond, f"beyond what an edit can mend; {advice}"),
    ):
        if findings:
            yield f"{count(findings, 'finding')} {text}: {listing(dict.fromkeys(f.rule for f in findings), 8)}"


def _shown(value: Any) -> str:
    if value is None:
        return "absent"
    return quote(value, 120) if isinstance(value, str) else escape(json.dumps(value, ensure_ascii=False, default=str))
