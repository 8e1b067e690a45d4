"""What a run found."""

from __future__ import annotations

import dataclasses
import math
import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

from tokcheck.model.computation import Computation
from tokcheck.model.display import count, escape
from tokcheck.model.errors import TokcheckError

Severity = Literal["error", "warning", "note"]
Blame = Literal["candidate", "reference", "runtime"]
Verdict = Literal["identical", "equivalent", "different", "unknown"]

SEVERITY_RANK: dict[str, int] = {"note": 0, "warning": 1, "error": 2}
# What a chat model may take, by its name in the JSON and in a sentence.
ABILITIES = {"system": "system messages", "tools": "tools", "reasoning": "reasoning", "pictures": "pictures"}
Abilities = dict[str, bool | None]  # None where it is not known
Fitness = Literal["works", "fails", "unknown"]
RunsOn = dict[str, dict[Fitness, list[str]]]  # by runtime; each list of versions starts with the oldest
SCHEMA = 1
WHOLE_FILE = "all"  # as `Skip.rule`, it means that every rule was skipped


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause. What follows from it is in `consequences`.

    >>> finding = tokcheck.compare("fixtures/bpe", "fixtures/bpe-faulty.gguf").findings[0]
    >>> finding.severity, finding.blame
    ('error', 'candidate')
    """

    rule: str
    severity: Severity
    blame: Blame
    path: str
    location: str
    message: str
    evidence: dict[str, Any] = field(default_factory=dict)
    consequences: tuple[Finding, ...] = ()
    help: str = ""
    fix: Literal["safe", "unsafe"] | None = None
    fingerprint: str = ""


@dataclass(frozen=True, kw_only=True)
class Hidden:
    """A finding that does not count towards the exit status, and what excuses it."""

    by: Literal["configuration", "baseline"]
    reason: str
    finding: Finding


@dataclass(frozen=True, kw_only=True)
class Skip:
    rule: str
    path: str
    reason: str
    # Every input of this kind gets it, as a GGUF without tensors does for the rules about weights.
    is_natural: bool = False


@dataclass(frozen=True, kw_only=True)
class Failure:
    """Why something could not run."""

    path: str
    message: str


@dataclass(frozen=True, kw_only=True)
class TensorCount:
    """How many of the candidate's tensors were held against the reference's."""

    total: int
    compared: int
    not_compared: tuple[str, ...] = ()
    reason: str | None = None  # why most of those were not


@dataclass(frozen=True, kw_only=True)
class Pair:
    reference: str
    candidate: str
    runtimes: tuple[str, str]
    verdict: Verdict
    probes: int = 0
    counterexample: dict[str, Any] | None = None
    corpus: dict[str, Any] | None = None
    run: Computation | None = None
    tensors: TensorCount | None = None  # None unless both sides have weights
    source: dict[str, Any] | None = None  # how the reference was found, if the user did not name it


@dataclass(frozen=True, kw_only=True)
class TargetVerdict:
    """The answer for one version that `--for` names."""

    runtime: str
    version: str
    verdict: Fitness
    remark: str = ""  # how far the answer can be trusted, where that is less than usual


@dataclass(frozen=True, kw_only=True)
class Checked:
    """An artifact that was checked, and the runtime assumed for it."""

    path: str
    runtime: str
    same_as: str | None = None  # an earlier file of this run with the same tokenizer
    data: dict[str, Any] | None = None  # what the training set holds, as this model reads it
    purpose: str | None = None  # "chat", "completion", "embedding", "reranking" or "other"
    abilities: Abilities = field(default_factory=lambda: dict.fromkeys(ABILITIES), hash=False)
    runs_on: RunsOn = field(default_factory=dict, hash=False)
    targets: tuple[TargetVerdict, ...] = ()


class Printer(Protocol):
    """How a report shows itself. The renderers lie above this module, so `api/boundary.py` supplies them."""

    def as_text(self, report: Report) -> str: ...

    def as_html(self, report: Report) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Report:
    """What `compare` and `check` return.

    >>> report = tokcheck.check("fixtures/bpe.gguf")
    >>> report.ok, report.exit_status
    (True, 0)
    """

    pairs: tuple[Pair, ...] = ()
    checked: tuple[Checked, ...] = ()
    findings: tuple[Finding, ...] = ()
    hidden: tuple[Hidden, ...] = ()
    skipped: tuple[Skip, ...] = ()
    errors: tuple[Failure, ...] = ()
    # The models, references included, whose ids could not be worked out. The rules that need ids were skipped.
    not_encoded: tuple[Failure, ...] = ()
    fail_on: Severity = "error"
    # Command lines that make the repairs which the findings offer, quoted for the user's shell.
    fix_commands: tuple[str, ...] = ()
    # After a `check` of a model that names its source: the command line that compares the two.
    compare_commands: tuple[str, ...] = ()
    printer: ClassVar[Printer | None] = None

    @property
    def failing(self) -> tuple[Finding, ...]:
        """The findings at or above `fail_on`."""
        return tuple(f for f in self.findings if SEVERITY_RANK[f.severity] >= SEVERITY_RANK[self.fail_on])

    @property
    def exit_status(self) -> int:
        return 2 if self.errors else 1 if self.failing else 0

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    def raise_for_errors(self) -> None:
        """Raises `CheckError` unless `ok`."""
        if not self.ok:
            raise CheckError(self)

    def __bool__(self) -> bool:
        """Always true, as programs may rely on. Testing a failed report is likely a mistake, so it warns."""
        if not self.ok:
            warnings.warn(
                "a tokcheck report is true even though this one failed; test `.ok`, or call `.raise_for_errors()`",
                stacklevel=2,
            )
        return True

    def __str__(self) -> str:
        """The text that the command prints, without colours."""
        return self.printer.as_text(self) if self.printer else repr(self)

    def _repr_html_(self) -> str | None:
        """What a notebook shows."""
        return self.printer.as_html(self) if self.printer else None

    def to_dict(self) -> dict[str, Any]:
        """The document that `--format json` prints."""
        return {"schema": SCHEMA, "ok": self.ok, **plain_data(self)}


@dataclass(frozen=True, kw_only=True)
class Change:
    """One value that an edit replaces. Long values are summarised, and None means absent."""

    path: str
    location: str
    old: Any
    new: Any
    rule: str | None  # None for an edit by hand
    safe: bool


@dataclass(frozen=True, kw_only=True)
class FixReport(Report):
    """The findings describe what is on disk afterwards: the output, or the untouched input if nothing was written."""

    edits: tuple[Change, ...] = ()
    written: tuple[str, ...] = ()
    # The fingerprints of the findings that remain after the edits, whether or not the edits were written.
    unfixed: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


class WriterFixReport(FixReport):
    """The edits were made in a converter's writer. It stores them itself, so `written` is empty."""


@dataclass(frozen=True, kw_only=True)
class ExportReport(Report):
    """The findings are the ways in which the export differs from its source, and the source's own errors."""

    target: str = ""
    exact: bool = False
    written: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()
    pattern: str | None = None  # the split pattern that a tiktoken file needs


class CheckError(TokcheckError):
    """A report is not `ok`. It is kept in `report`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        lines = [f"{failure.path}: {failure.message}" for failure in self.report.errors]
        lines += [f"{f.path}: {f.severity}[{f.rule}]: {f.message}" for f in self.report.failing]
        return "\n  ".join([f"tokcheck found {count(lines, 'problem')}:", *map(escape, lines)])


def plain_data(value: Any) -> Any:
    """Converts a value to plain data that any JSON writer and reader accept."""
    if dataclasses.is_dataclass(value):
        return {item.name: plain_data(getattr(value, item.name)) for item in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str):
        # Lone surrogates stand for bytes that are not UTF-8, and strict JSON parsers refuse them.
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    return value
