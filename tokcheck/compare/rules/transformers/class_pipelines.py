"""Where the tokenizer that a release of transformers 5 builds from its class departs from tokenizer.json."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

from tokcheck.compare import needs
from tokcheck.compare.probes.built_in import built_in_probes
from tokcheck.compare.probes.counterexamples import texts_where
from tokcheck.compare.probes.from_tokens import spread, unmerged_words
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.compare.rules.transformers.class_effects import EVERYDAY_TEXTS
from tokcheck.compare.rules.transformers.releases import in_releases, span_of
from tokcheck.compare.rules.transformers.versions import CLASS_PLACE, key_edit
from tokcheck.knowledge.history import order_of
from tokcheck.knowledge.targets import current_transformers, measured_targets
from tokcheck.knowledge.transformers import GENERIC, PORTABLE
from tokcheck.knowledge.transformers_classes import minor_of
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import count, quote
from tokcheck.model.report import Severity
from tokcheck.model.run import Run
from tokcheck.model.targets import Harm
from tokcheck.readers.tokenizer_json import Json
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.class_rebuild import (
    Build,
    Refused,
    Unknown,
    as_model,
    builds_of,
    may_change_ids,
    pipeline_under,
    rebuilt,
    what_decides_text,
)
from tokcheck.runtimes.transformers.classes import chosen_class, is_class_forced, is_written_out

# A SentencePiece charsmap turns these into spaces.
_AS_SPACES = str.maketrans("▁\ufffd", "  ")


class _Departure(NamedTuple):
    """How the tokenizer that some releases build departs from tokenizer.json."""

    build: Build
    # "error" if everyday text is affected, and "note" if only text that hardly matters.
    severity: Severity
    effect: str  # follows the name of the releases
    notes: Sequence[str]
    evidence: dict[str, Any]


def _rebuilding(model: Model) -> list[Build]:
    """The ways of version 5 that can be followed. Version 4 keeps most of the file, and has other rules."""
    return [it for it in builds_of(model.artifact) if it.major == 5 and not isinstance(it.document, Unknown | Refused)]


def _is_worth_running(model: Model, run: Run, build: Build) -> bool:
    """Each build costs a load of the tokenizer, so one that only old releases use is run on request."""
    if run.every_release or minor_of(5) in build.releases or not current_transformers().isdisjoint(build.releases):
        return True
    return any(in_releases(model.artifact, build.releases).to(it) is not False for it in run.targets)


def _not_run(model: Model, run: Run) -> Iterator[Fault]:
    folder = model.artifact
    builds = (it for it in _rebuilding(model) if not _is_worth_running(model, run, it))
    if releases := [
        release for it in builds if _may_depart(folder, cast(Json, it.document)) for release in it.releases
    ]:
        harm = in_releases(folder, releases)
        yield Fault(
            f"transformers {span_of(releases)} builds another pipeline than tokenizer.json's, which was not run",
            CLASS_PLACE,
            "note",
            harm=Harm(lambda target: False if harm.to(target) is False else None, "note", is_quiet=True),
            help="name one of them with --for",
            subjects=["tokenizer class, not run"],
        )


def _may_depart(folder: Artifact, built: Json) -> bool:
    return may_change_ids(folder, built) or what_decides_text(built) != what_decides_text(folder.main.content)


def _faults(model: Model, run: Run, departure_of: Callable[[Model, Build], _Departure | None]) -> Iterator[Fault]:
    """One for each severity. The newest release's is reported, or else the worst that a current server can install."""
    departures = (departure_of(model, it) for it in _rebuilding(model) if _is_worth_running(model, run, it))
    groups: dict[Severity, list[_Departure]] = {}
    for departure in filter(None, departures):
        groups.setdefault(departure.severity, []).append(departure)
    is_reported = False
    for severity, group in sorted(groups.items(), key=lambda item: (not _is_newest(item[1][0]), item[0] != "error")):
        is_current = any(not current_transformers().isdisjoint(it.build.releases) for it in group)
        if _is_newest(group[0]) or severity != "note":
            is_quiet = not _is_newest(group[0]) and (is_reported or not is_current)
            is_reported |= not is_quiet and severity != "note"
            yield _fault(model, run, group, is_quiet)


def _is_newest(departure: _Departure) -> bool:
    return minor_of(5) in departure.build.releases


def _fault(model: Model, run: Run, group: Sequence[_Departure], is_quiet: bool) -> Fault:
    folder, first = model.artifact, group[0]
    releases = [release for it in group for release in it.build.releases]
    restorable = [release for it in group if _has_other_splitter(folder, it.build) for release in it.build.releases]
    harm = in_releases(folder, releases, restorable)._replace(severity=first.severity, is_quiet=is_quiet)
    is_forced, is_serious = is_class_forced(folder, first.build.releases[-1]), first.severity != "note"
    # Where the newest release already runs the file as it is written, the general class changes nothing there.
    is_sure = harm.hits(run.targets) and chosen_class(folder) == GENERIC and not _has_two_readings(model)
    advice = f"load it with {PORTABLE}" if is_forced else f"set tokenizer_class to {PORTABLE}"
    return Fault(
        f"transformers {span_of(releases)} {first.effect}",
        CLASS_PLACE,
        "warning" if is_serious else "note",
        harm=harm if is_serious else None,
        help=advice,
        notes=[*first.notes, *(() if _is_newest(first) else _servers_note(harm))],
        evidence=first.evidence | {"releases": sorted(releases, key=order_of)},
        in_reference="warning" if first.severity == "error" else "note",
        subjects=["tokenizer class" if _is_newest(first) else f"tokenizer class in older releases, {first.severity}"],
        follows=["tokenizer class", *(f"tokenizer class in older releases, {it}" for it in ("error", "warning"))],
        edits=[key_edit("tokenizer_class", PORTABLE, safe=is_sure)] if is_serious and not is_forced else [],
        is_guess=_is_newest(first),
    )


def _has_two_readings(model: Model) -> bool:
    """Version 4 then adds BOS or EOS by the class, which the repair would change."""
    return any(flag and flag.alternatives for flag in (model.add_bos, model.add_eos))


def _has_other_splitter(folder: Artifact, build: Build) -> bool:
    written, built = (
        (it.get("pre_tokenizer") or {}).get("type") for it in (folder.main.content, cast(Json, build.document))
    )
    return bool(written and built and written != built)


def _servers_note(harm: Harm) -> Iterator[str]:
    for name in ("vllm", "sglang"):
        if hit := [it for it in measured_targets(name) if harm.to(it)]:
            yield f"{hit[0]}{f' to {hit[-1].version}' if hit[1:] else ''} can install only such releases"


def _differing_probes(model: Model, other: Model) -> list[str]:
    lost = [i for i in model.whole_ids if model.text_of(i) != other.text_of(i) or i not in other.vocab.matching]
    texts = [*built_in_probes(), *(f"a{model.text_of(i)}b" for i in [*lost[:8], *spread(model.whole_ids, 8)])]
    texts += unmerged_words(model.vocab) if model.pipeline.ignore_merges else ()
    # A class adds its usual special tokens if the file lacks them. No text that the model knows has those.
    moved = (other.text_of(i) for i in other.whole_ids if other.text_of(i) != model.text_of(i))
    new = [text for text in moved if model.vocab.find(text) is None]
    return texts_where([text for text in texts if not any(it in text for it in new)], model, other, same=False)


def _in_ids(model: Model, build: Build) -> _Departure | None:
    other = rebuilt(model.artifact, build.releases[-1])
    if other is None or other.encode_error or build.chosen is None or not (texts := _differing_probes(model, other)):
        return None
    name = build.chosen.name
    serious = [text for text in texts if not (name.endswith("LlamaTokenizer") and text.startswith((" ", "▁")))]
    if model.pipeline.algorithm == "unigram":
        # T5's class and its like drop odd white space that the file keeps, and agree on every text without it.
        tidied = [" ".join(filter(str.isprintable, text.translate(_AS_SPACES).split())) for text in serious]
        serious = texts_where(tidied, model, other, same=False)
    everyday = texts_where(EVERYDAY, model, other, same=False) if serious else []
    shortest = min(serious or texts, key=len)
    shown = everyday[0] if everyday and minor_of(5) not in build.releases else shortest
    return _Departure(
        build,
        "error" if everyday else "warning" if serious else "note",
        f"encodes {quote(shown)} differently from other programs: it replaces tokenizer.json's pipeline with {name}'s",
        [f"it differs on {count(texts, 'probe')}"],
        {"class": name, "text": shown},
    )


def _in_text(model: Model, build: Build) -> _Departure | None:
    folder, built = model.artifact, cast(Json, build.document)
    if build.chosen is None or what_decides_text(built) == what_decides_text(folder.main.content):
        return None
    other = rebuilt(folder, build.releases[-1]) or as_model(folder, built)
    if other.encode_error:
        return None
    sequences = [ids or [] for ids in model.encode_many(EVERYDAY_TEXTS)]
    rows = zip(EVERYDAY_TEXTS, model.decode_many(sequences), other.decode_many(sequences), strict=True)
    lost = [(text, found) for text, kept, found in rows if kept == text != found and isinstance(found, str)]
    serious = [(text, found) for text, found in lost if text.lstrip() != found.lstrip()]
    for text, found in (serious or lost)[:1]:
        effect = f"decodes {quote(text)} as {quote(found)}, because it uses the decoder of {build.chosen.name}"
        evidence = {"class": build.chosen.name, "text": text, "decoded": found}
        return _Departure(build, "error" if serious else "note", effect, (), evidence)
    return None


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="encodes",
    fix="sometimes",
    needs=[needs.FOLDER, needs.ROLES, needs.encoder],
    on_reference=True,
)
def class_replaces_pipeline(model: Model, run: Run) -> Iterator[Fault]:
    """transformers 5 builds the pipeline from the tokenizer's class, and it encodes unlike tokenizer.json.

    Harm: training or serving under version 5 sees other ids than every other runtime. A difference only on text that
    starts with a space, or for Unigram on odd white space, is a note.
    A class that tokenizes in Python code of its own is skipped. Each release of version 5 is judged, and without
    `--for` those count that the newest vLLM or SGLang can install.
    Example: `GPT2Tokenizer` drops SmolLM2's splitting of digits.
    Fix: name the class `PreTrainedTokenizerFast` (unsafe: a model trained under version 5 learned the class's ids).
    It is safe where `--for` names a release that needs it, and the newest runs the file as it is written.
    """
    folder = model.artifact
    if not model.shows("all tokens"):
        raise UncheckedError(model.hidden["all tokens"].of("the folder"))
    if not is_written_out(folder):
        return
    if isinstance(built := pipeline_under(folder, 5), Unknown):
        raise UncheckedError(built.reason)
    if (other := rebuilt(folder)) and other.encode_error:
        raise UncheckedError(f"the pipeline of {quote(chosen_class(folder))} cannot be run: {other.encode_error}")
    yield from _faults(model, run, _in_ids)
    yield from _not_run(model, run)


@rule(
    Stage.DECODING, reads=["files"], effect="decodes", fix="sometimes", needs=[needs.FOLDER, needs.ROLES, needs.encoder]
)
def class_replaces_decoder(model: Model, run: Run) -> Iterator[Fault]:
    """transformers 5 takes the decoder from the tokenizer's class, and it loses text that tokenizer.json's keeps.

    Harm: replies come out changed under version 5, though the ids are right. Losing only a space at the start is a
    note.
    Example: `GPT2Tokenizer` over a SentencePiece vocabulary leaves `▁` where the spaces were.
    Fix: name the class `PreTrainedTokenizerFast` (unsafe, since the ids may change too).
    """
    # `class-replaces-pipeline` is skipped, with the reason, for a class that is not known.
    yield from _faults(model, run, _in_text)
