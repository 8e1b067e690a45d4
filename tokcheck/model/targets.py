"""A version of a runtime for which a model is judged, and the versions that a fault harms."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokcheck.model.report import Severity

# By the name that `--for` and the JSON use, the name in a sentence.
RUNTIMES = {
    "llama.cpp": "llama.cpp",
    "ollama": "Ollama",
    "transformers": "transformers",
    "vllm": "vLLM",
    "sglang": "SGLang",
    "mlx-lm": "mlx-lm",
}
Order = tuple[int, ...]


class Target(NamedTuple):
    runtime: str
    version: str
    # Where it lies among the runtime's versions. The two differ for a llama-cpp-python whose build is not known.
    earliest: Order
    latest: Order
    is_default: bool = False  # no version was named, so this is the newest that tokcheck knows

    def __str__(self) -> str:
        is_binding = self.runtime == "llama.cpp" and "." in self.version
        return f"{'llama-cpp-python' if is_binding else RUNTIMES[self.runtime]} {self.version}"


class Harm(NamedTuple):
    """The runtimes and versions that a fault harms, where that is not all of them."""

    to: Callable[[Target], bool | None]  # None where it is not known
    # How much it harms them. None stands for the fault's own severity.
    severity: Severity | None = "error"
    # Without `--for` the fault is no finding, and shows only in the table of versions.
    is_quiet: bool = False

    def hits(self, targets: Iterable[Target]) -> bool:
        return any(map(self.to, targets))


def only(*runtimes: str, severity: Severity | None = "error") -> Harm:
    """Every version of these runtimes, and no other."""
    return Harm(lambda target: target.runtime in runtimes, severity)


# For a fault of a folder that only the GGUF made from it will show.
AFTER_CONVERSION = only("llama.cpp", "ollama")


def agreed(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def either(answers: Iterable[bool | None]) -> bool | None:
    """Like `any`, where an answer may be unknown."""
    distinct = set(answers)
    return True if True in distinct else None if None in distinct else False
