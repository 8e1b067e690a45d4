"""What llama.cpp itself complains of in a load log.

These rules run in the last stage, so that a rule which knows the cause heads the finding.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, Subject, rule
from tokcheck.knowledge.history import LLAMA_CPP
from tokcheck.knowledge.llamacpp_messages import ERRORS, HOW_TO_DUMP, WARNINGS, LogMessage, meaning_of
from tokcheck.model.artifact import Logged
from tokcheck.model.display import quote
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.parts import Gap
from tokcheck.runtimes.runtime import Model

_LOG = needs.each_side(lambda model: model.artifact.logged, "is not a load log", Gap.OTHER_KIND)
_NO_DUMP = f"the log lacks the metadata dump; to have more checked, {HOW_TO_DUMP}"
_UNKNOWN_NAME = re.compile(r"unknown (?:model (architecture)|(pre)-tokenizer type): '([^']+)'")
_UNKNOWN = LogMessage("", "", "update llama.cpp; if that does not help, `tokcheck check FILE` may find the cause")


@rule(Stage.WEIGHTS, reads=[], effect="loads", needs=[_LOG])
def log_error(model: Model) -> Iterator[Fault]:
    """A load log shows that llama.cpp failed. A cause that tokcheck does not know is quoted as it is.

    Harm: the model, its projector or an adapter did not load, or llama.cpp aborted on it.
    Example: `unknown model architecture: 'gemma4'` from a build that is older than the model.
    Fix: it depends on the line; the help says what to try.
    """
    logged = _logged(model)
    for line in logged.errors:
        known = meaning_of(line, ERRORS)
        effect = f"llama.cpp fails on the model because {known.meaning}" if known else "llama.cpp fails on the model"
        yield _fault(effect, line, known or _UNKNOWN, logged)


@rule(Stage.WEIGHTS, reads=[], effect="computes", needs=[_LOG])
def log_warning(model: Model) -> Iterator[Fault]:
    """A load log holds one of llama.cpp's warnings about the model.

    Harm: the model loads, but may get other ids than in training. Warnings that healthy models cause too are notes.
    Example: `missing pre-tokenizer type, using: 'default'`.
    Fix: it depends on the line; the help says what to try.
    """
    logged = _logged(model)
    for line in logged.warnings:
        if known := meaning_of(line, WARNINGS):
            yield _fault(known.meaning, line, known, logged)


def _logged(model: Model) -> Logged:
    assert model.artifact.logged is not None
    return model.artifact.logged


def _first_build_with(line: str) -> Iterator[str]:
    if found := _UNKNOWN_NAME.search(line):
        kind, name = found[1] or found[2], found[3]
        builds = LLAMA_CPP.measured(kind)
        first = next((it for it in builds if LLAMA_CPP.value(kind, name, it)), None)
        yield f"build {first} knows that name" if first else f"no build up to {builds[-1]} knows that name"


def _fault(effect: str, line: str, message: LogMessage, logged: Logged) -> Fault:
    subjects: list[Subject] = [*message.subjects, message.meaning or line]
    subjects += [role for role, key in ROLE_KEYS.items() if key == message.location]
    if "wrong type" in line:
        subjects.append(Named("type of", message.location))
    return Fault(
        f"{effect}: {quote(line, 200)}",
        message.location,
        message.severity,
        message.blame,
        help=message.help,
        notes=[*_first_build_with(line), *([] if logged.has_dump else [_NO_DUMP])],
        evidence={"line": line},
        subjects=subjects,
    )
