"""What a model needs of llama.cpp, held against what each build has."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.architecture.labels import SUBJECT
from tokcheck.compare.rules.chat.view import location_of, rendered_for_chat
from tokcheck.compare.rules.llamacpp.portability import as_served
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.history import LLAMA_CPP, order_of
from tokcheck.knowledge.llamacpp_messages import ERRORS, meaning_of
from tokcheck.knowledge.networks import conversion
from tokcheck.knowledge.targets import in_builds, measured_targets
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import MODEL_KEY, Header
from tokcheck.model.setting import Location
from tokcheck.model.targets import Harm, Target, either
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.gguf_shards import shards_of
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.llamacpp.effective_keys import stated_keys
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.config import classes_of

_NUMBER = re.compile(r"(?<=\.)\d+(?=\.|$)")
# minja has these in its syntax, or in the server's code, and not in its table of functions.
_SYNTAX_IN_MINJA = ("slice", "strftime_now")


class _Need(NamedTuple):
    complaint: str  # follows "they" in a sentence about builds
    location: Location | str
    is_unmet: Callable[[Target], bool | None]
    subjects: Sequence[str] = ()


@rule(
    Stage.WEIGHTS,
    reads=["architecture"],
    effect="loads",
    uses=["files", "keys", "settings", "tensors", "prompts", "template text"],
    needs=[needs.GGUF_OR_FOLDER],
)
def build_too_old(model: Model) -> Iterator[Fault]:
    """Some builds of llama.cpp lack the model's architecture, tokenizer, tensor types, tensors or Jinja functions.

    Harm: they refuse the file, or fail on chats. It is a finding only for a build that `--for` names or that wrote
    a log. Otherwise the summary says which build is needed. Of a folder, the architecture and the template are judged.
    Example: a Qwen 3.5 with fused projections stops b9222 with "missing tensor".
    Fix: update llama.cpp.
    """
    found = list(_needs(model))
    harm = Harm(in_builds(lambda target: either(need.is_unmet(target) for need in found)), is_quiet=True)
    builds = measured_targets("llama.cpp")
    unmet = [(need, [it.version for it in builds if need.is_unmet(it)]) for need in found]
    unmet = [(need, failing) for need, failing in unmet if failing or need.is_unmet(builds[0]) is None]
    if not unmet:
        return
    # What most builds lack comes first, since a build that has it usually has the rest.
    (need, failing), *others = sorted(unmet, key=lambda item: -len(item[1]))
    enough = next((it.version for it in builds if harm.to(it) is False), None)
    yield Fault(
        f"{_up_to(failing)} {'will' if failing else 'may'} not run the model: they {need.complaint}",
        need.location,
        "note",
        harm=harm,
        help=f"update llama.cpp; {enough} has all that it needs" if enough else "update llama.cpp",
        notes=[f"{_up_to(builds_failing)} also {other.complaint}" for other, builds_failing in others],
        evidence={"fails": failing},
        subjects=["build", *need.subjects],
        follows=_complaints_in_log(model),
    )


def _complaints_in_log(model: Model) -> list[str]:
    """The subjects under which the log's own errors are reported."""
    lines = model.artifact.logged.errors if model.artifact.logged else ()
    return [known.meaning for line in lines if (known := meaning_of(line, ERRORS))]


def _up_to(failing: Sequence[str]) -> str:
    return f"builds of llama.cpp up to {failing[-1]}" if failing else "old builds of llama.cpp"


def predicted_architecture(folder: Artifact) -> str | None:
    return next((it.architecture for it in map(conversion, classes_of(folder)) if it), None)


def _needs(model: Model) -> Iterator[_Need]:
    if model.artifact.format is Format.FOLDER:
        if architecture := predicted_architecture(model.artifact):
            yield _named("architecture", architecture, "architecture", Location("architectures", CONFIG))
    else:
        yield from _in_header(model)
    if model.shows("prompts") and model.shows("template text") and model.purpose.may_chat:
        with suppress(UnsupportedError):  # the chat rules say why
            yield from _in_templates(model)


def _named(kind: str, name: str, noun: str, location: Location | str, *subjects: str) -> _Need:
    return _Need(f"do not know the {noun} {quote(name)}", location, partial(LLAMA_CPP.lacks, kind, name), subjects)


def _is_in_newest(kind: str, name: object) -> bool:
    """A name that no build knows has a rule of its own."""
    return LLAMA_CPP.value(kind, str(name), LLAMA_CPP.measured(kind)[-1]) is not None


def _in_header(model: Model) -> Iterator[_Need]:
    header: Header = model.artifact.content
    if architecture := header.value(ARCHITECTURE_KEY, str):
        yield _named("architecture", architecture, "architecture", ARCHITECTURE_KEY, SUBJECT)
    if _is_in_newest("tokenizer", name := header.value(MODEL_KEY, str)):
        yield _named("tokenizer", name, "tokenizer model", MODEL_KEY)
    if not model.shows("tensors"):
        return
    tensors = [tensor for shard in shards_of(model.artifact).found for tensor in shard.header.tensors]
    for number, tensor in {str(tensor.ggml_type): tensor for tensor in reversed(tensors)}.items():
        if _is_in_newest("type", number):
            stored = model.tensors.get(tensor.name)
            kind = quote(stored.type_name if stored else number)
            yield _Need(f"do not know the tensor type {kind}", tensor.name, partial(LLAMA_CPP.lacks, "type", number))
    if tensors and _is_in_newest("architecture", architecture) and model.shows("tensor list"):
        places = {_NUMBER.sub("%d", tensor.name): tensor.name for tensor in reversed(tensors)}
        yield from _in_network(architecture, places, stated_keys(header))


def _in_network(architecture: str, places: Mapping[str, str], keys: Collection[str]) -> Iterator[_Need]:
    """`places` holds the name of a tensor for each kind that the file has."""
    anywhere = [place for place in LLAMA_CPP.names("place") if place in places]
    complaints: dict[str, list[str]] = {}
    for build in LLAMA_CPP.measured("network"):
        then = LLAMA_CPP.value("network", architecture, build) or {}
        lacking = [it for it in anywhere if not LLAMA_CPP.value("place", it, build)]
        unplaced = [it for it in (*then.get("lacks", ()), *lacking) if it not in then.get("also_takes", ())]
        absent = (it for it in then.get("requires", ()) if f"{it}.weight" not in places and it not in places)
        found = [
            *(f"have no place for the tensor {quote(places[it])}" for it in unplaced if it in places),
            *(f"require the tensor {quote(it.replace('%d', 'N'))}" for it in absent),
            *(f"require the key {quote(f'{architecture}.{it}')}" for it in then.get("keys", ()) if it not in keys),
        ]
        # A build that lacks the architecture refuses all of the file.
        if found or LLAMA_CPP.value("architecture", architecture, build) is None:
            complaints[build] = found
    if complaint := next((found[0] for found in reversed(complaints.values()) if found), None):
        yield _Need(
            complaint, "tensors", partial(LLAMA_CPP.harms, "network", test=complaints.__contains__, is_lack=True)
        )


def _in_templates(model: Model) -> Iterator[_Need]:
    for name, rendered in rendered_for_chat(model):
        if name != model.overriding_template:
            features = as_served(model, name, rendered).features
            asked = (
                it for it in features if CONVERSATIONS[it].add_generation_prompt and not CONVERSATIONS[it].is_variant
            )
            for feature in sorted({feature for conversation in asked for feature in features[conversation]}):
                kind, _, function = feature.partition(".")
                what = quote(function.removeprefix("test_is_"))
                what = (
                    f"the test {what}"
                    if "test_is_" in function
                    else what
                    if kind == "global"
                    else f"{what} on a {kind}"
                )
                yield _Need(
                    f"lack {what}, which the chat template uses",
                    location_of(model, name),
                    partial(_lacks_feature, feature),
                )


def _lacks_feature(feature: str, target: Target) -> bool | None:
    """Older builds have another engine, minja. Only its names were read, and not the types that each takes."""
    if target.earliest >= order_of(LLAMA_CPP.measured("jinja")[0]):
        return LLAMA_CPP.lacks("jinja", feature, target)
    name = feature.partition(".")[2].removeprefix("test_is_")
    has_it = LLAMA_CPP.lacks("minja", name, target) is False or name in _SYNTAX_IN_MINJA
    return False if has_it and LLAMA_CPP.value("jinja", feature, LLAMA_CPP.measured("jinja")[0]) else None
