"""Collects faults so that one cause gives one finding."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from tokcheck.compare.needs import Unmet
from tokcheck.compare.rule import Effect, Fault, Rule
from tokcheck.model.edit import Edit
from tokcheck.model.parts import Gap
from tokcheck.model.report import SEVERITY_RANK, Finding, Severity, Skip


@dataclass(eq=False)
class Entry:
    rule: Rule
    fault: Fault
    path: str
    edits: list[Edit] = field(default_factory=list)  # the edits on offer, including those of its consequences
    counterexample: dict[str, Any] | None = None
    consequences: list[Entry] = field(default_factory=list)
    is_drift: bool = False  # a difference from an ancestor, which a fine-tune may have meant

    @property
    def severity(self) -> Severity:
        severities = [self.fault.severity, *(entry.severity for entry in self.consequences)]
        return max(severities, key=SEVERITY_RANK.__getitem__)

    @property
    def effect(self) -> Effect:
        return self.fault.effect or self.rule.effect

    @property
    def is_quiet(self) -> bool:
        return self.fault.harm is not None and self.fault.harm.is_quiet

    @property
    def is_runtime_limit(self) -> bool:
        """No change to the file removes it. One that changes what the model computes is too harmful to count."""
        is_limit = self.fault.blame == "runtime" and self.effect != "computes" and not self.fault.has_remedy
        return is_limit and self.severity == "warning" and all(it.is_runtime_limit for it in self.consequences)

    def can_cause(self, other: Entry) -> bool:
        """A note causes nothing, and a runtime's limit must not hide a fault of the file as its consequence."""
        if self.is_drift and other.fault.severity == "error" and not other.rule.paired:
            return False  # the harm heads its own finding, since the difference need not be undone to cure it
        return self.fault.severity != "note" and (self.fault.blame != "runtime" or other.fault.blame == "runtime")

    @property
    def fingerprint(self) -> str:
        """Leaves out the message and the path, so that a baseline still matches when either changes."""
        subjects = sorted(map(str, self.fault.subjects))
        identity = "\n".join([self.rule.name, str(self.fault.location), *subjects])
        return hashlib.sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()[:16]

    def covers(self, fault: Fault) -> bool:
        """Whether the other fault is about the same setting as this one, or only about this one's tokens."""
        mine = frozenset(self.fault.subjects)
        ids = [subject for subject in fault.subjects if isinstance(subject, int)]
        settings = (subject for subject in (*fault.subjects, *fault.follows) if not isinstance(subject, int))
        shares_setting = not mine.isdisjoint(settings)
        # A fault about one setting names its token too, but that does not make it the cause of all else on that token.
        return shares_setting or (self.rule.is_about_tokens and bool(ids) and mine.issuperset(ids))

    def finding(self) -> Finding:
        fault = self.fault
        evidence = {**fault.evidence, **({"notes": list(fault.notes)} if fault.notes else {})}
        if self.counterexample:
            evidence["counterexample"] = self.counterexample
        # `fix` corrects this once it has tried. With a reference, too much can stand in the way to promise it.
        promised = fault.promised_fix or ("safe" if fault.rewrite and not self.rule.paired else None)
        return Finding(
            rule=self.rule.name,
            severity="note" if self.is_runtime_limit else self.severity,
            blame=fault.blame,
            path=self.path,
            location=str(fault.location),
            message=fault.message,
            evidence=evidence,
            consequences=tuple(replace(entry.finding(), fix=None) for entry in self.consequences),
            help=fault.help,
            fix=("safe" if all(edit.safe for edit in self.edits) else "unsafe") if self.edits else promised,
            fingerprint=self.fingerprint,
        )


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    # The rules that had nothing to look at, by name. A report mentions them only if the user asked for them.
    idle: dict[str, Unmet] = field(default_factory=dict)
    # The faults that are no findings, and only say on which versions the model runs.
    quiet: list[Entry] = field(default_factory=list)

    def skip(self, rule: Rule, path: str, unmet: Unmet) -> None:
        if unmet.gap is Gap.UNKNOWN:
            self.skipped.append(Skip(rule=rule.name, path=path, reason=unmet.reason))
        else:
            self.idle[rule.name] = unmet

    def every_entry(self) -> list[Entry]:
        return [entry for cause in self.entries for entry in (cause, *cause.consequences)]

    def cause_of(self, entry: Entry) -> Entry | None:
        others = (other for other in self.entries if other.path == entry.path and other.rule is not entry.rule)
        return next((other for other in others if other.can_cause(entry) and other.covers(entry.fault)), None)

    def add(self, entry: Entry, cause: Entry | None, is_cure: bool = False) -> None:
        """Records a finding, or a consequence of `cause`.

        A finding shows only the cause's help. So the edits of a consequence are offered only if the cause has edits
        too, or if they repair the cause by themselves (`is_cure`).
        """
        if entry.is_quiet or (cause and entry.fault.severity == "note"):
            self.quiet.append(entry)
        elif cause is None:
            self.entries.append(entry)
        else:
            cause.consequences.append(entry)
            cause.edits += entry.edits if cause.edits or is_cure else []

    def findings(self) -> list[Finding]:
        ordered = sorted(self.entries, key=lambda entry: (-SEVERITY_RANK[entry.severity], entry.rule.stage))
        return [entry.finding() for entry in ordered]
