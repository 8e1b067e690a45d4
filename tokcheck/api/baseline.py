"""A saved JSON report, whose findings no longer fail a run."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from tokcheck.api.path_patterns import segments
from tokcheck.model.errors import ReadError
from tokcheck.model.report import SCHEMA, SEVERITY_RANK, Finding, plain_data
from tokcheck.readers.text import read_json_object
from tokcheck.sources.local import FileBlob

Record = dict[str, Any]  # a finding as the JSON has it

_QUOTED = r"`[^`]*`|\"(?:[^\"\\]|\\.)*\""
_VALUE = re.compile(_QUOTED + r"|(?<![\w.])-?\d+(?:[.,]\d+)*(?:e[-+]?\d+)?(?!\w)")
# Evidence that follows from tokcheck's own probes, samples and tables, and so changes while the model does not.
_INCIDENTAL = frozenset({"notes", "counterexample", "probes", "fits", "exact", "cosine", "original_severity"})


class Baseline:
    def __init__(self, records: Iterable[Record] = (), is_first_release: bool = False) -> None:
        self._is_first_release = is_first_release
        self._known: dict[tuple[tuple[str, ...], str], list[Record]] = defaultdict(list)
        for whole in records:
            # Releases fold differently, so a consequence may head a finding today, with its cause's other effects.
            for record in _with_consequences(whole):
                self._known[segments(whole["path"]), record["fingerprint"]].append(
                    record | {"severity": whole["severity"]}
                )

    def holds(self, finding: Finding) -> bool:
        known = self._known.get((segments(plain_data(finding.path)), finding.fingerprint), ())
        record = plain_data(finding) if known else {}
        return any(self._covers(old, record) for old in known)

    def _covers(self, old: Record, new: Record) -> bool:
        """A consequence that the baseline lacks is accepted with its cause, unless it makes that more severe."""
        if SEVERITY_RANK[new["severity"]] > SEVERITY_RANK[old["severity"]]:
            return False
        known = {it["fingerprint"]: it for it in old["consequences"]}
        same_faults = [
            (old, new),
            *((known[it["fingerprint"]], it) for it in new["consequences"] if it["fingerprint"] in known),
        ]
        if self._is_first_release:
            same_faults = [(before, _as_first_release_saw(now, before)) for before, now in same_faults]
        return all(_has_values_of(before, now) for before, now in same_faults)


def _with_consequences(record: Record) -> Iterator[Record]:
    yield record
    for consequence in record["consequences"]:
        yield from _with_consequences(consequence)


def read_baseline(file: str | os.PathLike[str]) -> Baseline:
    path = os.fsdecode(file)
    document = read_json_object(FileBlob(path)).value
    findings, hidden = document.get("findings"), document.get("hidden", [])
    if not isinstance(findings, list) or not isinstance(hidden, list) or "schema" not in document:
        raise ReadError(path, "not a tokcheck report; save one with `--format json`")
    if document["schema"] != SCHEMA:
        raise ReadError(path, f"a report of schema {document['schema']!r}, and this tokcheck reads schema {SCHEMA}")
    # A report that was made against a baseline can take its place.
    inherited = [item.get("finding") for item in hidden if isinstance(item, dict) and item.get("by") == "baseline"]
    records: list[Any] = [*findings, *inherited]
    for number, record in enumerate(records, 1):
        if not _is_finding(record):
            raise ReadError(path, f"finding {number} is damaged; save the report again with `--format json`")
    # The first release wrote no `not_encoded`.
    return Baseline(records, is_first_release="not_encoded" not in document)


def _is_finding(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and all(isinstance(record.get(key), str) for key in ("path", "fingerprint", "severity", "message"))
        and record["severity"] in SEVERITY_RANK
        and isinstance(record.get("evidence"), dict)
        and isinstance(record.get("consequences"), list)
        and all(map(_is_finding, record["consequences"]))
    )


def _has_values_of(old: Record, new: Record) -> bool:
    """Of the messages only numbers and quotations are compared, so that a release may reword one."""
    return _cited(new) <= _cited(old) and _evidence_agrees(old["evidence"], new["evidence"])


def _as_first_release_saw(new: Record, old: Record) -> Record:
    """Leaves out what later releases say about the same fault: more values and more conversations."""
    evidence, message = dict(new["evidence"]), new["message"]
    if _cited(old) <= _cited(new):
        evidence["notes"], message = [], ""
    tried = old["evidence"].get("conversations")
    if isinstance(tried, list) and "conversations" in evidence:
        evidence["conversations"] = [name for name in tried if name in evidence["conversations"]]
    return new | {"message": message, "evidence": evidence}


def _cited(record: Record) -> set[str]:
    notes = record["evidence"].get("notes")
    # The numbers in notes often count probes.
    quoted = [text for note in notes for text in re.findall(_QUOTED, str(note))] if isinstance(notes, list) else []
    return {*_VALUE.findall(record["message"]), *quoted}


def _evidence_agrees(old: Record, new: Record) -> bool:
    """Compares only the keys that both have, since another release of tokcheck may write more or fewer."""
    keys = (old.keys() & new.keys()) - _INCIDENTAL
    is_same = all(json.dumps(old[key], sort_keys=True) == json.dumps(new[key], sort_keys=True) for key in keys)
    (old_text, old_ids), (new_text, new_ids) = _counterexample(old), _counterexample(new)
    return is_same and (old_text != new_text or old_ids == new_ids)


def _counterexample(evidence: Record) -> tuple[Any, Any]:
    try:
        example = evidence["counterexample"]
        return (example["text"], example["add_special"]), example["candidate"]["ids"]
    except (KeyError, TypeError):
        return None, None
