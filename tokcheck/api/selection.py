"""Decides which findings count. This comes last, so that ignoring a cause does not bring its effects back."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import get_args

from tokcheck.compare.catalog import rule_named
from tokcheck.model.errors import UsageError
from tokcheck.model.report import Failure, Finding, Report, Severity

RuleNames = str | Iterable[str]


def rule_names(names: RuleNames) -> frozenset[str]:
    """Each item may itself be a comma-separated list."""
    items = [names] if isinstance(names, str) else names
    return frozenset(rule_named(name.strip()).name for item in items for name in item.split(",") if name.strip())


@dataclass(frozen=True)
class Selection:
    select: frozenset[str]
    ignore: frozenset[str]
    require: frozenset[str]
    fail_on: Severity

    @classmethod
    def of(cls, select: RuleNames, ignore: RuleNames, require: RuleNames, fail_on: Severity) -> Selection:
        if fail_on not in get_args(Severity):
            raise UsageError(f"fail_on must be error, warning or note, not {fail_on!r}")
        return cls(rule_names(select), rule_names(ignore), rule_names(require), fail_on)

    def wants(self, rule: str) -> bool:
        return rule not in self.ignore and (not self.select or rule in self.select)

    def keeps(self, finding: Finding) -> bool:
        is_wanted = any(self.wants(item.rule) for item in (finding, *finding.consequences))
        return is_wanted and finding.rule not in self.ignore

    def apply(self, report: Report) -> Report:
        unmet = [
            Failure(path=skip.path, message=f"the required rule {skip.rule} was skipped: {skip.reason}")
            for skip in report.skipped
            if skip.rule in self.require
        ]
        return replace(
            report,
            findings=tuple(filter(self.keeps, report.findings)),
            skipped=tuple(skip for skip in report.skipped if self.wants(skip.rule) or skip.rule in self.require),
            errors=(*report.errors, *unmet),
            fail_on=self.fail_on,
        )
