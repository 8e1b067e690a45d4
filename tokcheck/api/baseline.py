"""A saved JSON report, whose findings no longer fail a run."""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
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
    def __init__(self, records: Iterable[Record] = (), has_older_wording: bool = False) -> None:
        self._has_older_wording = has_older_wording
        self._known: dict[tuple[tuple[str, ...], str], list[Record]] = defaultdict(list)
        for record in (part for whole in records for part in (whole, *_joined_to(whole))):
            self._known[segments(record["path"]), record["fingerprint"]].append(record)

    def holds(self, finding: Finding) -> bool:
        if not self._known:
            return False
        record = plain_data(finding)
        known = self._known.get((segments(record["path"]), finding.fingerprint), ())
        return any(_covers(old, record, self._has_older_wording) for old in known)


def _joined_to(record: Record) -> list[Record]:
    """The findings that a report shows under this one only after the baseline has been applied."""
    joined = record["evidence"].get("joins")
    return [it for it in record["consequences"] if isinstance(joined, list) and it["fingerprint"] in joined]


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
    return Baseline(records, has_older_wording="not_encoded" not in document)


def _is_finding(record: Any) -> bool:
    return (
        isinstance(record, dict)
        and all(isinstance(record.get(key), str) for key in ("path", "fingerprint", "severity", "message"))
        and record["severity"] in SEVERITY_RANK
        and isinstance(record.get("evidence"), dict)
        and isinstance(record.get("consequences"), list)
        and all(map(_is_finding, record["consequences"]))
    )


def _covers(old: Record, new: Record, has_older_wording: bool) -> bool:
    """Whether `new` is the same fault as `old`, with the same values, no more severe, and with no new consequence."""
    return (
        old["fingerprint"] == new["fingerprint"]
        and SEVERITY_RANK[new["severity"]] <= SEVERITY_RANK[old["severity"]]
        and _cites_same_values(old, new, has_older_wording)
        and _evidence_agrees(old["evidence"], new["evidence"])
        and all(
            any(_covers(known, effect, has_older_wording) for known in old["consequences"])
            for effect in new["consequences"]
        )
    )


def _cites_same_values(old: Record, new: Record, has_older_wording: bool) -> bool:
    """Only numbers and quotations are compared, so that a release may reword a message, or spell more out."""
    return _cited(new) <= _cited(old) or (has_older_wording and _cited(old) <= _cited(new))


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
