"""The stop tokens that the converter writes, and those that it loses."""

from __future__ import annotations

from typing import Any

from tokcheck.knowledge import llamacpp
from tokcheck.knowledge.converter import table
from tokcheck.model.errors import UnsupportedError
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.llamacpp.converter.settings import Settings, as_mapping
from tokcheck.runtimes.llamacpp.converter.vocabulary import Route, StopTokenStep, VocabularyRun
from tokcheck.runtimes.llamacpp.converter.written import pre_written
from tokcheck.runtimes.runtime import Model


def stops_lost(model: Model) -> list[int]:
    """Beside the stop tokens that the converter writes, llama.cpp finds others only by their names."""
    written = stops_written(model)
    if written is None:
        return []
    by_role = (text for role in llamacpp.STOP_ROLES for text in llamacpp.ROLE_NAMES.get(role, ()))
    known = {*llamacpp.STOP_NAMES, *by_role}
    unwritten = (i for i in model.stops or () if i not in written.values() and model.vocab.has(i))
    lost = [i for i in unwritten if model.text_of(i) not in known]
    if lost and not model.encode_error:
        known_for_pre = llamacpp.STOP_NAMES_BY_PRE.get(pre_written(model) or "", ())
        return [i for i in lost if model.text_of(i) not in known_for_pre]
    return lost


def stops_written(model: Model) -> dict[str, int] | None:
    """The ids by role. None if the converter writes no file, or does not build the vocabulary in a usual way.

    Raises `UnsupportedError` if the architecture takes a stop token from a place that is not modelled.
    """
    settings = Settings(model.artifact)
    if not settings.entry:
        return None
    # A user whose pre-tokenizer is not recognised teaches it to the converter, and then gets these stops.
    run = VocabularyRun(model, settings, table()["steps"][settings.entry["steps"]], knows_every_pre=True)
    if run.stop or run.route in (None, Route.TEKKEN, Route.OTHER):
        return None
    eos = _eos_of_files(model)
    written = {} if eos is None else {"eos": eos}
    for step in run.stop_token_steps:
        token_id = _chosen_id(model, settings, step)
        if type(token_id) is int and (step.replaces or step.role not in written):
            written[step.role] = token_id
    return written


def _eos_of_files(model: Model) -> int | None:
    folder = model.artifact
    text = claims.token_text(folder.document(names.TOKENIZER_CONFIG).get("eos_token"))
    if folder.main_file == "tokenizer.json":
        for token_id in model.vocab.matching:
            if model.text_of(token_id) == text:
                return token_id
    config = folder.document(names.CONFIG)
    stated = config.get("eos_token_id")
    if stated is None:
        stated = as_mapping(config.get("text_config")).get("eos_token_id")
    return stated if type(stated) is int else None


def _chosen_id(model: Model, settings: Settings, step: StopTokenStep) -> Any:
    if step.source == "id":
        return int(step.argument)
    if step.source == "text":
        return next((i for i in model.whole_ids if model.text_of(i) == step.argument), None)
    if step.source == "setting":
        return settings.stated.get(step.argument)
    if step.source == "first_of_several_for_generation":
        listed = model.artifact.document(names.GENERATION_CONFIG).get(step.argument)
        return listed[0] if isinstance(listed, list) and len(listed) > 1 else None
    if step.source in ("first_listed", "first_listed_but_bos"):
        listed = settings.stated.get(step.argument)
        skipped = settings.stated.get("bos_token_id") if step.source == "first_listed_but_bos" else None
        return next((i for i in listed if i != skipped), None) if isinstance(listed, list) else None
    raise UnsupportedError("tokcheck does not know where the converter finds this architecture's stop token")
