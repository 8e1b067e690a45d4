"""The classes that a folder's configs name must exist, and must find their files."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.rewrites import JSON_FILE, adding
from tokcheck.compare.rules.transformers.releases import in_releases, span_of
from tokcheck.knowledge.targets import in_majors
from tokcheck.knowledge.transformers import GENERIC, PORTABLE
from tokcheck.knowledge.transformers_classes import MAJORS, Release, Version, minor_of, release
from tokcheck.model.artifact import Artifact, Claim, Format
from tokcheck.model.blob import Folder
from tokcheck.model.display import quote
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers.folder import CONFIG, TOKENIZER_CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_rebuild import Build, Refused, builds_of
from tokcheck.runtimes.transformers.classes import class_claim, class_named, model_type_of

_LONGEST_NAME = 100
# Where there is no tokenizer.json, both versions take such a file for the class's vocabulary, whatever it asks for.
_ANY_CLASS_READS = re.compile(r"tekken\.json|tokenizer\.model.*|tiktoken\.model")


def _known(names_of: Callable[[Release], Collection[str]]) -> set[str]:
    return {name for major in MAJORS for name in names_of(release(major))}


def _meant(name: str, known: set[str]) -> str | None:
    """The known name that this one misspells. A name with other digits is more likely a newer model's."""

    def letters(text: str) -> str:
        return re.sub(r"[\W_]", "", text).lower()

    digits = re.sub(r"\D", "", name)
    alike = {
        letters(it): it for it in sorted(known) if abs(len(it) - len(name)) < 3 and re.sub(r"\D", "", it) == digits
    }
    # The ending is the same for hundreds of classes, so a likeness is counted in slips and not as a share.
    for close in difflib.get_close_matches(letters(name[:_LONGEST_NAME]), alike, 1, 0.75):
        matched = sum(block.size for block in difflib.SequenceMatcher(None, letters(name), close).get_matching_blocks())
        if max(len(letters(name)), len(close)) - matched <= 1:
            return alike[close]
    return None


def _unknown(claim: Claim, known: set[str], harm: str, subject: str) -> Fault:
    stated = f"{claim.key} names {quote(claim.value)}"
    if meant := _meant(claim.value, known):
        is_certain = meant.lower() == claim.value.lower()
        return Fault(
            f"{harm}: {stated}, which transformers does not have",
            claim.location,
            "warning",
            help=f"did you mean {meant}?",
            evidence={"name": claim.value, "suggestion": meant},
            subjects=[subject],
            edits=[] if claim.key == "architectures" else [Edit("key", meant, claim.location.edit_key, is_certain)],
        )
    versions = " nor ".join(release(major).version for major in MAJORS)
    message = f"{stated}, which is in neither transformers {versions}; it may need a newer release or other code"
    return Fault(message, claim.location, "note", evidence={"name": claim.value}, subjects=[subject])


def _is_for(folder: Artifact, version: Version) -> bool:
    """A version that has no code for the network need not load its tokenizer."""
    kind = model_type_of(folder)
    return kind in release(version).model_types or all(kind not in release(major).model_types for major in MAJORS)


@rule(Stage.PIPELINE, reads=["files"], effect="loads", fix="sometimes", needs=[needs.FOLDER, needs.ROLES])
def tokenizer_class_unknown(model: Model) -> Iterator[Fault]:
    """`tokenizer_class` names a class that transformers 4 or 5 does not have.

    Harm: version 4 raises, and version 5 silently takes a general class. A name that resembles no known one is a note,
    since it may be newer than tokcheck.
    Example: `LLaMATokenizer` for `LlamaTokenizer`.
    Fix: correct the name (safe if only its case is wrong).
    """
    folder = model.artifact
    claim = class_claim(folder)
    # `needs-transformers-5` reports the general class of version 5.
    if claim is None or claims.own_tokenizer_class(folder) or claim.value == GENERIC:
        return
    lacking = [major for major in MAJORS if class_named(claim.value, major) is None]
    if len(lacking) == len(MAJORS):
        known = _known(lambda it: [*it.classes, *it.aliases])
        fault = _unknown(claim, known, "`AutoTokenizer` of version 4 will fail", "tokenizer_class")
        yield replace(fault, harm=in_majors([4]))
    elif lacking == [4] and _is_for(folder, 4):
        message = f"transformers 4 cannot load the tokenizer, because it has no class {quote(claim.value)}"
        advice = f"use transformers 5, or set tokenizer_class to {PORTABLE}"
        yield Fault(message, claim.location, "warning", harm=in_majors([4]), help=advice, subjects=["tokenizer_class"])
    elif lacking == [5] and _is_for(folder, 5):
        message = (
            f"transformers 5 no longer has the class {quote(claim.value)}, and will load the tokenizer with another"
        )
        yield Fault(message, claim.location, "note", subjects=["tokenizer_class"])


def _why_unusable(build: Build, files: Sequence[str]) -> str | None:
    if (chosen := build.chosen) is None:
        return None
    if isinstance(build.document, Refused):
        return build.document.reason
    missing = [file for file in chosen.files if file not in files]
    if chosen.kind == "python":
        return f"{chosen.name} needs {' and '.join(missing)}" if missing else None
    if not missing or "tokenizer.json" in files or any(map(_ANY_CLASS_READS.fullmatch, files)):
        return None
    return f"{chosen.name} needs tokenizer.json, or {' and '.join(missing)}"


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="loads",
    fix="sometimes",
    needs=[needs.FOLDER, needs.ROLES, needs.READABLE_CONFIG],
)
def tokenizer_class_unusable(model: Model) -> Iterator[Fault]:
    """The tokenizer's class lacks a file that it needs, or cannot use what the folder gives it.

    Harm: `AutoTokenizer` raises, or in version 5 makes a tokenizer without a vocabulary. It is an error if neither
    version can load it, unless the vocabulary is a tiktoken or tekken file, which other programs read.
    Example: `BertTokenizer` beside a lone tokenizer.model.
    Fix: add the file, or name the class that the files were made for.
    """
    folder = model.artifact
    claim = class_claim(folder)
    if claims.own_tokenizer_class(folder) or not isinstance(folder.source, Folder):
        return
    implies_class = TOKENIZER_CONFIG in folder.documents and model_type_of(folder) in release(5).by_model_type
    if claim is None and not implies_class:
        return  # the folder calls for no class
    if claim and not any(class_named(claim.value, major) for major in MAJORS):
        return  # `tokenizer-class-unknown` reports it, and nobody knows which files it needs
    files = [name.lower() for name in (*folder.source.files, *folder.parts)]
    builds = ((build, _why_unusable(build, files)) for build in builds_of(folder))
    failing = {it: reason for build, reason in builds if reason for it in build.releases if _is_for(folder, it)}
    if not failing:
        return
    # Without `--for`, only the newest release of each major version counts.
    reasons = {major: failing[it] for major in MAJORS if (it := minor_of(major)) in failing}
    reason = reasons[max(reasons)] if reasons else next(iter(failing.values()))
    is_everywhere = len(reasons) == len(MAJORS) and folder.main.format not in (Format.TIKTOKEN, Format.TEKKEN)
    rewrite = adding(model, JSON_FILE) if any(f"needs {JSON_FILE}" in it for it in failing.values()) else None
    advice = "`tokcheck fix FOLDER --in-place`" if rewrite else "`tokcheck export SOURCE --to FORMAT -o OUT`"
    yield Fault(
        f"transformers {' and '.join(map(str, reasons)) or span_of(failing)} cannot load the tokenizer: {reason}",
        claim.location if claim else Location("model_type", CONFIG),
        "error" if is_everywhere else "warning",
        harm=None if is_everywhere else in_releases(folder, failing)._replace(is_quiet=not reasons),
        help=f"add what is missing with {advice}, or set tokenizer_class to the class that the files were made for",
        rewrite=rewrite,
        evidence={"transformers": list(reasons)},
        subjects=["tokenizer_class"],
    )


def _stated(folder: Artifact, key: str, *files: str) -> list[Claim]:
    found: dict[str, Claim] = {}
    for file in files:
        value = folder.document(file).get(key)
        names = value if isinstance(value, list) else [value]
        found |= {name: Claim(name, file, key) for name in names if isinstance(name, str) and name}
    return list(found.values())


def _brings_code(folder: Artifact) -> bool:
    """A processor's `auto_map` is in a file that we do not read, so Python files count too."""
    has_map = any(isinstance(folder.document(file).get("auto_map"), Mapping) for file in (CONFIG, TOKENIZER_CONFIG))
    return has_map or (isinstance(folder.source, Folder) and any(it.endswith(".py") for it in folder.source.files))


@rule(Stage.PIPELINE, reads=["files"], effect="loads", fix="sometimes", needs=[needs.FOLDER, needs.READABLE_CONFIG])
def model_class_unknown(model: Model) -> Iterator[Fault]:
    """`model_type`, `architectures` or `processor_class` has a name that transformers and `auto_map` do not define.

    Harm: transformers picks the network by `model_type`, and converters and servers by `architectures`. A name that
    resembles no known one is a note, since it may be newer than tokcheck.
    Example: `LLaMAForCausalLM` for `LlamaForCausalLM`.
    Fix: correct the name (safe if only its case is wrong; `architectures` is not edited).
    """
    folder = model.artifact
    faults = []
    if not folder.document(CONFIG).get("auto_map"):
        for key, known, harm in (
            ("model_type", _known(lambda it: it.model_types), "`AutoConfig` will fail"),
            (
                "architectures",
                _known(lambda it: it.architectures),
                "converters and servers will not recognise the model",
            ),
        ):
            faults += [_unknown(it, known, harm, key) for it in _stated(folder, key, CONFIG) if it.value not in known]
    if not _brings_code(folder):
        known, key = _known(lambda it: it.processors), "processor_class"
        stated = _stated(folder, key, CONFIG, TOKENIZER_CONFIG)
        faults += [
            _unknown(it, known, "`AutoProcessor` cannot load the processor", key)
            for it in stated
            if it.value not in known
        ]
    # A new model brings a new name of each kind, and one note says so.
    yield from [fault for fault in faults if fault.severity != "note"] or faults[:1]
