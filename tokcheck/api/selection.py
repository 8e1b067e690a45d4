"""Decides which findings count. This comes last, so that ignoring a cause does not bring its effects back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar, get_args

from tokcheck.api.baseline import Baseline, read_baseline
from tokcheck.api.boundary import OptionalPath, RuleNames
from tokcheck.api.configuration import Configuration, read_configuration
from tokcheck.compare.catalog import rule_named
from tokcheck.compare.needs import Unmet
from tokcheck.knowledge.targets import parse_targets
from tokcheck.model.errors import UsageError
from tokcheck.model.parts import Gap
from tokcheck.model.report import SEVERITY_RANK, WHOLE_FILE, Failure, Finding, Hidden, Report, Severity, Skip
from tokcheck.model.targets import Target

AnyReport = TypeVar("AnyReport", bound=Report)


def rule_names(names: RuleNames) -> frozenset[str]:
    """Each item may itself be a comma-separated list."""
    items = [names] if isinstance(names, str) else names
    return frozenset(rule_named(name.strip()).name for item in items for name in item.split(",") if name.strip())


@dataclass(frozen=True)
class Selection:
    """The caller's own `select` and `ignore` drop findings. What a file excuses is kept, as hidden."""

    select: frozenset[str]
    ignore: frozenset[str]
    require: frozenset[str]
    fail_on: Severity
    configuration: Configuration = field(default_factory=Configuration)
    baseline: Baseline = field(default_factory=Baseline)
    # Asked for in this very run. A file's lists serve every command, with a reference or without.
    named: frozenset[str] = frozenset()
    targets: tuple[Target, ...] = ()

    @classmethod
    def of(
        cls,
        select: RuleNames = (),
        ignore: RuleNames = (),
        require: RuleNames = (),
        fail_on: Severity | None = None,
        config: OptionalPath = None,
        baseline: OptionalPath = None,
        targets: str | Iterable[str] = (),
    ) -> Selection:
        if fail_on is not None and fail_on not in get_args(Severity):
            raise UsageError(f"fail_on must be error, warning or note, not {fail_on!r}")
        selected, ignored = rule_names(select), rule_names(ignore)
        saved = Configuration() if config is None else read_configuration(config)
        if selected:
            exemptions = tuple(item for item in saved.ignore if item.rule not in selected)
            saved = replace(saved, select=frozenset(), ignore=exemptions)
        demanded = rule_names(require)
        required = demanded | (saved.require - ignored)
        known = Baseline() if baseline is None else read_baseline(baseline)
        versions = parse_targets(targets) or saved.targets
        return cls(selected, ignored, required, fail_on or saved.fail_on, saved, known, selected | demanded, versions)

    def wants(self, rule: str) -> bool:
        return rule not in self.ignore and (not self.select or rule in self.select)

    def ignored_for(self, path: str) -> set[str]:
        excused = {it.rule for it in self.configuration.ignore if self.configuration.exemption(it.rule, path)}
        return excused | self.ignore

    def asked_for(self, idle: Mapping[str, Unmet], path: str) -> list[Skip]:
        """Of the rules that had nothing to look at, those that the user counts on."""
        return [
            Skip(rule=rule, path=path, reason=unmet.reason)
            for rule, unmet in idle.items()
            if rule in self.named or (rule in self.require and unmet.gap is Gap.ABSENT)
        ]

    def keeps(self, finding: Finding) -> bool:
        """Whether to repair it. A baseline tolerates a fault, and is no wish to keep it."""
        return self._is_asked_for(finding) and self._excused(finding) is None

    def apply(self, report: Report) -> Report:
        unmet = [
            Failure(path=skip.path, message=f"the required rule {skip.rule} was skipped: {skip.reason}")
            for skip in report.skipped
            if skip.rule in self.require
        ]
        graded = [self._graded(finding) for finding in report.findings if self._is_asked_for(finding)]
        graded.sort(key=lambda finding: -SEVERITY_RANK[finding.severity])
        hidden = [self._excused(finding) or self._known(finding) for finding in graded]
        return replace(
            report,
            findings=tuple(finding for finding, excuse in zip(graded, hidden, strict=True) if excuse is None),
            hidden=tuple(filter(None, hidden)),
            skipped=tuple(filter(self._matters, report.skipped)),
            errors=(*report.errors, *unmet),
            fail_on=self.fail_on,
        )

    def _is_asked_for(self, finding: Finding) -> bool:
        is_wanted = any(self.wants(item.rule) for item in (finding, *finding.consequences))
        return is_wanted and finding.rule not in self.ignore

    def _matters(self, skip: Skip) -> bool:
        return skip.rule == WHOLE_FILE or self.wants(skip.rule) or skip.rule in self.require

    def _excused(self, finding: Finding) -> Hidden | None:
        rules = {item.rule for item in (finding, *finding.consequences)}
        exemption = self.configuration.exemption(finding.rule, finding.path)
        if exemption and rules.isdisjoint(self.select):
            return Hidden(by="configuration", reason=exemption.reason, finding=finding)
        if self.configuration.select and rules.isdisjoint(self.configuration.select):
            return Hidden(by="configuration", reason="the rule is not selected", finding=finding)
        return None

    def _known(self, finding: Finding) -> Hidden | None:
        return Hidden(by="baseline", reason="", finding=finding) if self.baseline.holds(finding) else None

    def _graded(self, finding: Finding) -> Finding:
        """A rule that was made more severe stays so when it is folded into its cause."""
        levels = self.configuration.severity
        effects = [levels[item.rule] for item in finding.consequences if item.rule in levels]
        severity = max([levels.get(finding.rule, finding.severity), *effects], key=SEVERITY_RANK.__getitem__)
        if severity == finding.severity:
            return finding
        notes = [*finding.evidence.get("notes", ()), f"the configuration changes this from {finding.severity}"]
        evidence = {**finding.evidence, "notes": notes, "original_severity": finding.severity}
        return replace(finding, severity=severity, evidence=evidence)


def hidden_once(report: AnyReport) -> AnyReport:
    """A warning about the reference comes once for each candidate."""
    distinct = {(item.finding.path, item.finding.fingerprint, item.finding.message): item for item in report.hidden}
    return replace(report, hidden=tuple(distinct.values()))
