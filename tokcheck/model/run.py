"""The options and shared state of one call of a public function. They are passed as an argument, never global."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from tokcheck.model.computation import Computation
from tokcheck.model.memo import Memo
from tokcheck.model.progress import Display, silent
from tokcheck.model.targets import Target

# The options that turn further rules on.
Request = Literal["run", "data", "assistant-only"]


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    paths: tuple[str, ...] = ()  # files and folders
    rows: Iterable[Any] = ()  # the rows themselves, if there are no paths
    text_field: str | None = None
    max_length: int | None = None
    jobs: int = 1

    @property
    def name(self) -> str:
        return ", ".join(self.paths) or "<data>"


@dataclass(frozen=True, kw_only=True)
class Run:
    # The real libraries that `--engine` runs instead of our imitations of them.
    engines: frozenset[str] = frozenset()
    # The reference is an ancestor of the candidates, and not their source.
    is_ancestor: bool = False
    # By default the rules read a sample of three layers.
    every_layer: bool = False
    every_value: bool = False
    # By default a tokenizer that only old releases of transformers build is not run, unless `targets` names one.
    every_release: bool = False
    runs_models: bool = False
    # The runtimes and versions that `--for` names. A server or a log adds its own.
    targets: tuple[Target, ...] = ()
    data: TrainingData | None = None
    # The loss is on the assistant's turns alone.
    assistant_only: bool = False
    # What came of `--run`, for the candidate at hand.
    computation: Computation | None = None
    # Which of a server's models is meant.
    model: str | None = None
    progress: Display = silent
    # What the run's models share, such as the commit to which a branch on the Hub was pinned.
    memo: Memo = field(default_factory=Memo, repr=False)

    def asks_for(self, option: Request) -> bool:
        return {"run": self.runs_models, "data": self.data is not None, "assistant-only": self.assistant_only}[option]
