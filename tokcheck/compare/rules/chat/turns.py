"""How a chat's turns begin and end, in the runtime's own ids."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat import mending
from tokcheck.compare.rules.chat.markers import BARRED, has_foreign_format
from tokcheck.compare.rules.chat.view import Chat, before_answer, chat_of, ending_of, title, trained_chat_of
from tokcheck.compare.rules.peft.view import has_stops_of_base, is_never_written
from tokcheck.compare.rules.transformers.stop_ids import has_stale_stops
from tokcheck.compare.rules.weights.embeddings import untrained
from tokcheck.editing.apply import apply
from tokcheck.knowledge.families import family_of
from tokcheck.knowledge.llamacpp import HARMONY_MESSAGE_END, HARMONY_STOPS
from tokcheck.knowledge.ollama import BEFORE, STRIPPED_BOS
from tokcheck.knowledge.recipes import is_for_own_code
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.vocab import Kind
from tokcheck.readers.claims import id_claims
from tokcheck.runtimes.chat.conversations import ANSWER, QUESTION
from tokcheck.runtimes.chat.prompts import adds_bos_in_chat, leading_bos, render
from tokcheck.runtimes.runtime import Model

_ASSISTANT = re.compile(r"(?i)assistant|model|bot")
_IDLE_STOP = f"`PARAMETER stop` ends the turn only in {BEFORE}; later versions never match a control token's text"
_NO_LIST_OF_STOPS = (
    "no config.json or generation_config.json here lists the stops; the full model's may include this token"
)
_FOR_ADAPTER = (
    "PEFT takes the stops from the base: pass `eos_token_id={}` to `generate`. To record that, save it in a "
    "generation_config.json beside the adapter, and load it from there"
)
_END_WITH_EOS = "end each answer with `{{ eos_token }}` in the template"
_IF_BASE = (
    "make it a stop token; for a base model that only ships a template, keep the EOS and pass "
    "`--ignore turn-end-not-stop`"
)


@rule(
    Stage.CHAT,
    reads=["stops", "prompts"],
    effect="stops",
    fix="sometimes",
    uses=["files"],
    needs=[needs.TEMPLATE, needs.CHAT, needs.READABLE_STOPS, needs.finished_turns],
    subjects_in_server=["eos", "lost stops"],
    runs_on_views=True,
)
def turn_end_not_stop(model: Model) -> Iterator[Fault]:
    """The token that ends the assistant's turn does not end generation.

    Harm: the model finishes its answer and runs on, inventing further turns. Where the template writes nothing after an
    answer, the marker that opens the next turn has to be the stop. A warning if only tool calls run on, or if the
    folder has no config that lists its stops. A base model that only ships a template is skipped, where its name or its
    weights show that. A marker that was added to the family's vocabulary shows a fine-tune, however little it was
    trained.
    Example: the first Llama 3 Instruct ended turns with `<|eot_id|>`, and stopped only on `<|end_of_text|>`.
    Fix: add it to the stops, and make it a folder's EOS (unsafe: a base model must keep the EOS it was trained on).
    """
    if not (chat := trained_chat_of(model)):
        return
    if model.stops is None:
        raise UncheckedError("the files name no stop token")
    ending = ending_of(chat)
    if any(token_id in model.stops for token_id in ending.stoppers):
        yield from _call_not_stopped(chat)
        return
    if _is_harmony_message_end(model, ending.ender):
        return
    if ending.ender == model.id_of("eos") and has_stale_stops(model):
        return  # eos-id-stale reports it, and there the old stop must not be kept
    if any(stop.strip() and stop in chat.between("answer", ANSWER) for stop in model.chat.stop_strings()):
        return
    if ending.ender is not None and _suggests_base_model(model, ending.ender):
        ender = model.describe(ending.ender)
        raise UncheckedError(f"the template ends a turn with {ender}, which is untrained, as in a base model")
    if ending.ender is not None:
        yield _not_a_stop_fault(model, ending.ender)
    elif not has_foreign_format(model):  # template-foreign names the cause
        yield _no_ender_fault(chat, ending.inner)


def _no_ender_fault(chat: Chat, next_markers: list[int]) -> Fault:
    """GLM's replies end with the marker that opens the user's turn, so there that marker has to be a stop."""
    model, after_answer = chat.model, chat.between("answer", ANSWER)
    lack = f"{title(chat.name)} writes no stop token after an answer"
    if not next_markers or after_answer.strip():
        advice = "pass the text that ends an answer as a stop string" if after_answer.strip() else _END_WITH_EOS
        severity: Severity = "warning" if BARRED.search(after_answer) or next_markers else "note"
        fault = Fault(f"replies may not stop: {lack}", chat.location, severity, help=f"if replies run on, {advice}")
        return replace(fault, assumes_complete=True)
    opener, stops = next_markers[0], model.stops or {}
    if _came_with_its_own_code(model):
        advice = f"if replies run on, make {model.describe(opener)}, which opens the next turn, a stop token"
        return Fault(f"replies may not stop: {lack}", chat.location, "warning", help=advice)
    return Fault(
        f"replies will not stop: {lack}, and {model.describe(opener)}, which opens the next turn, is none either",
        chat.location,
        "error" if _lists_stops(model) else "warning",
        help=f"{_END_WITH_EOS} before you train; if the model was trained without one, make that marker a stop token",
        notes=[f"stops: {listing(map(model.describe, stops))}"],
        evidence={"turn_end": opener, "stops": list(stops)},
        edits=[Edit("stops", (*stops, opener), safe=False)],
        assumes_complete=True,
    )


def _came_with_its_own_code(model: Model) -> bool:
    """For a GGUF. Such code may have ended each answer with the EOS in training, whatever the template writes."""
    stated = model.config.model_type if model.config and model.traits.is_inference_only else None
    return stated is not None and is_for_own_code(str(stated.value))


def _call_not_stopped(chat: Chat) -> Iterator[Fault]:
    """Some models end a tool call with another token than an answer, such as `<|observation|>` or `<|eom_id|>`."""
    model, stops = chat.model, chat.model.stops or {}
    if (call := chat.replies.get("call")) is None or not _lists_stops(model):
        return
    ending, after = call.text.removeprefix(call.unfinished) + call.rest, chat.markers(call.rest)
    is_stopped = any(i in stops for i in chat.markers(ending)) or any(it in ending for it in model.chat.stop_strings())
    if after and not is_stopped:
        yield Fault(
            f"tool calls will not stop: a call ends with {model.describe(after[0])}, which is not a stop token",
            model.locate("stops"),
            "warning",
            help="make it a stop token, or the model goes on to invent the tool's result",
            notes=[f"stops: {listing(map(model.describe, stops))}"],
            evidence={"turn_end": after[0], "stops": list(stops)},
            subjects=[after[0]],
            edits=[Edit("stops", (*stops, after[0]), safe=False)],
            assumes_complete=True,
        )


def _lists_stops(model: Model) -> bool:
    """A tokenizer that was saved without the model's configs has only its EOS."""
    return not model.traits.states_eos_apart or bool(id_claims(model.artifact, "eos")) or has_stops_of_base(model)


def _is_harmony_message_end(model: Model, ender: int | None) -> bool:
    """gpt-oss ends a reply with `<|return|>`, which templates rewrite as `<|end|>`. That also ends its reasoning."""
    stops = {model.text_of(token_id) for token_id in model.stops or ()}
    return model.text_of(ender) == HARMONY_MESSAGE_END and not stops.isdisjoint(HARMONY_STOPS[-1])


def _suggests_base_model(model: Model, ender: int) -> bool:
    """A base model is published with markers that it has not learned. One that was added later is a fine-tune's."""
    return is_never_written(model, ender) or (bool(untrained(model, [ender])) and not _was_added_later(model, ender))


def _was_added_later(model: Model, token_id: int) -> bool:
    family = family_of(model.vocab)
    if family and family.size:
        return token_id >= family.size
    # A publisher keeps its markers beside its other special tokens. A fine-tune appends them after the ordinary ones.
    first, whole = token_id, set(model.whole_ids)
    while first - 1 in whole:
        first -= 1
    return all(other < first for other in (*model.vocab.ids_of(Kind.NORMAL)[-1:], *(model.stops or ())))


def _not_a_stop_fault(model: Model, ender: int) -> Fault:
    stops, states_eos_apart = model.stops or {}, model.traits.states_eos_apart
    modelfile = model.artifact.modelfile
    is_partial = not _lists_stops(model)
    edits = [Edit("stops", (ender, *stops), safe=False)]
    # Converters read only the tokenizer's EOS, so set that too, unless it would change what a template writes.
    if states_eos_apart and not any("eos_token" in text for text in model.template_texts.values()):
        edits.append(Edit("eos", ender, safe=False))
    notes = [f"stops: {listing(map(model.describe, stops))}"]
    if is_partial:
        notes.append(_NO_LIST_OF_STOPS)
    if modelfile and model.text_of(ender) in modelfile.stops:
        notes.append(_IDLE_STOP)
    return Fault(
        f"replies will not stop: the assistant's turn ends with {model.describe(ender)}, which is not a stop token",
        next((stop.location for stop in stops.values() if stop.origin != "name"), model.locate("stops")),
        "warning" if is_partial else "error",
        help=_FOR_ADAPTER.format([ender, *stops]) if has_stops_of_base(model) else _IF_BASE,
        notes=notes,
        evidence={"turn_end": ender, "stops": list(stops)},
        subjects=[ender],
        edits=edits,
        assumes_complete=True,  # a model with code of its own often passes its stops there
    )


@rule(
    Stage.CHAT,
    reads=["stops", "prompts"],
    effect="stops",
    needs=[needs.TEMPLATE, needs.CHAT, needs.STOPS, needs.finished_turns],
)
def turn_end_not_eos(model: Model) -> Iterator[Fault]:
    """The token that ends the assistant's turn is a stop, but not the first one that a runtime looks at.

    Harm: none in transformers and llama.cpp. Programs that take only the EOS, or the first of a list, run on.
    Example: ExLlamaV2 read only 128001 of Llama 3.1's `[128001, 128008, 128009]`.
    Fix: for such a program, make it the EOS and put it first.
    """
    if not model.stops or not (chat := trained_chat_of(model)):
        return
    stoppers = [token_id for token_id in ending_of(chat).stoppers if token_id in model.stops]
    if not stoppers:
        return
    stop, first = model.stops[stoppers[0]], next(iter(model.stops))
    if all(model.stops[token_id].origin == "name" for token_id in stoppers):
        reason = f"{model.runtime.library} stops on it only because of its name"
    elif model.traits.derives_stops:
        return
    elif model.id_of("eos") not in stoppers:
        reason = f"the tokenizer's EOS is {model.describe(model.id_of('eos'))}"
    elif first not in stoppers:
        reason = f"the first stop listed is {model.describe(first)}"
    else:
        return
    message = (
        f"programs that read a single EOS will not stop: turns end with {model.describe(stop.value)}, and {reason}"
    )
    yield Fault(message, stop.location, "note", help="for those programs, make it the EOS and list it first")


@rule(
    Stage.CHAT,
    reads=["stops", "prompts"],
    effect="stops",
    fix="sometimes",
    needs=[needs.TEMPLATE, needs.CHAT, needs.STOPS, needs.finished_turns],
    runs_on_views=True,
)
def stop_token_opens_turn(model: Model) -> Iterator[Fault]:
    """A stop token is one that opens the assistant's turn, or that the model writes within a reply.

    Harm: if the model writes it before its answer, around its reasoning or to begin a tool call, the reply ends there.
    A warning if only the prompt holds it.
    Example: `</think>` among the stops, or `<|message|>` in a model that writes `<|channel|>final<|message|>` first.
    Fix: remove it from the stops (unsafe).
    """
    if not model.stops or not (chat := trained_chat_of(model)):
        return
    stops, ending = model.stops, ending_of(chat)
    written = [i for name in ("answer", "reasoning") for i in chat.markers(before_answer(chat, name))]
    written += [i for reply in chat.replies.values() for i in chat.markers(reply.unfinished)]
    opener = chat.between("question", QUESTION).removeprefix(chat.between("unprompted", QUESTION))
    prompted = [i for i in chat.markers(opener) if i not in chat.markers(chat.between("unprompted", QUESTION))]
    candidates = dict.fromkeys([*written, *prompted])
    found = [i for i in candidates if i in stops and stops[i].origin != "name" and i not in ending.last]
    if found:
        kept = tuple(i for i in stops if i not in found)
        within = (reply.title for reply in chat.replies.values() if found[0] in chat.markers(reply.unfinished))
        place = next((f"the model writes within {it}" for it in within), "opens the assistant's turn")
        yield Fault(
            "replies may end before the answer: "
            f"generation stops on {listing(map(model.describe, found))}, which {place}",
            stops[found[0]].location,
            "error" if found[0] in written else "warning",
            help="remove it from the stop tokens",
            evidence={"ids": found},
            subjects=found,
            edits=[Edit("stops", kept, safe=False)] if kept else [],
        )


@rule(Stage.CHAT, reads=["prompts"], effect="renders", needs=[needs.TEMPLATE, needs.CHAT, needs.finished_turns])
def generation_prompt_ignored(model: Model) -> Iterator[Fault]:
    """A chat template renders the same whether or not `add_generation_prompt` is set.

    Harm: if it never opens the assistant's turn, the model has to guess whose turn it is. If it always does, training
    data ends in a stray header. Formats such as `[INST]` have no header, and are fine.
    Example: Phi-4 as released opened an assistant turn after every user turn.
    Fix: write the header under `{% if add_generation_prompt %}`.
    """
    if not (chat := chat_of(model)) or chat.text("question") != chat.text("unprompted"):
        return
    advice = "write the assistant's header under `{% if add_generation_prompt %}`"
    if model.overriding_template:  # Ollama always asks for an answer
        advice = "end the TEMPLATE with the assistant's header"
    if _ASSISTANT.search(chat.between("question", QUESTION)):
        if model.overriding_template:
            return
        message = (
            "training texts will end in a stray header: "
            f"{title(chat.name)} opens the assistant's turn even when `add_generation_prompt` is off"
        )
        yield Fault(message, chat.location, "note" if model.traits.is_inference_only else "warning", help=advice)
    elif _ASSISTANT.search(missing := _unwritten_opening(chat)):
        yield Fault(
            "the model must guess whose turn it is: "
            f"{title(chat.name)} never opens the assistant's turn with {quote(missing)}",
            chat.location,
            "error" if chat.markers(missing) else "warning",
            help=advice,
            subjects=[Named("template", chat.name)],
        )


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="renders",
    fix="sometimes",
    needs=[needs.TEMPLATE, needs.CHAT],
    subjects_in_server=["chat bos"],
)
def chat_bos_doubled(model: Model) -> Iterator[Fault]:
    """A chat prompt starts with more than one BOS token.

    Harm: answers get worse, with no sign of why. A BOS in both the template and the tokenizer is normal: it doubles
    only for a caller that encodes the rendered text with special tokens added, which is a note.
    Example: a template that writes a newline before its BOS, so that llama.cpp does not see it and adds another.
    Fix: keep one BOS at the very start of the template, since transformers adds none (safe).
    """
    if model.id_of("bos") is None or not (chat := chat_of(model)):
        return
    found, advice = leading_bos(model, chat.text("question")), "write one BOS, at the very start of the template"
    if found > 1:
        message = f"answers will get worse: a chat prompt starts with {found} BOS tokens"
        if model.overriding_template and adds_bos_in_chat(model):
            advice = "take the BOS out of the TEMPLATE, since Ollama adds one itself"
            if found == 2 and chat.text("question").startswith(STRIPPED_BOS):
                message += f" in {BEFORE}; later versions remove the TEMPLATE's"
        subjects = [Named("template", chat.name)]
        fault = Fault(message, chat.location, help=advice, evidence={"count": found}, subjects=subjects)
        if model.overriding_template:
            yield replace(fault, edits=_template_without_bos(chat))
        else:
            yield mending.with_edit(fault, model, chat.name, mending.one_bos)
    elif found and not model.traits.adds_tokens_to_chats and model.adds("bos"):
        message = (
            "encoding a rendered chat can double the BOS: both the chat template and the tokenizer add a BOS token"
        )
        advice = "leave both, and encode rendered chats with `add_special_tokens=False`"
        yield Fault(message, chat.location, "note", help=advice)


def _template_without_bos(chat: Chat) -> list[Edit]:
    """For an Ollama TEMPLATE, which can only spell its BOS out."""
    model, bos = chat.model, chat.model.text_of(chat.model.id_of("bos"))
    if not adds_bos_in_chat(model) or not model.shows("files"):
        return []
    edits = [Edit("template", model.template_texts[chat.name].replace(bos, "", 1), chat.name)]
    expected = {name: text.replace(bos, "", 1) for name, text in chat.rendered.texts.items()}
    return edits if render(apply(model, edits), chat.name).texts == expected else []


@rule(Stage.CHAT, reads=["prompts"], effect="renders", fix="sometimes", needs=[needs.TEMPLATE, needs.CHAT])
def chat_bos_missing(model: Model) -> Iterator[Fault]:
    """A chat prompt has no BOS token, although other prompts get one or the family is trained with one.

    Harm: transformers adds no BOS to a chat, so the template must. A note unless the family is known to need it.
    Example: `{{ bos_token }}` removed from a template to cure a double BOS.
    Fix: start the template with `{{ bos_token }}` (unsafe: the model may have been tuned without it).
    """
    if model.id_of("bos") is None or not (chat := chat_of(model)) or leading_bos(model, chat.text("question")):
        return
    family = family_of(model.vocab)
    is_needed = bool(family and family.adds_bos)
    written = quote(model.text_of(model.id_of("bos")) if model.overriding_template else "{{ bos_token }}")
    if is_needed or model.adds("bos"):
        fault = Fault(
            "answers may get worse: a chat prompt starts with no BOS token",
            chat.location,
            "warning" if is_needed else "note",
            help=f"start the template with {written}, unless the model was tuned without it",
            is_guess=True,
        )
        yield mending.with_edit(fault, model, chat.name, mending.leading_bos, safe=False) if is_needed else fault


def _unwritten_opening(chat: Chat) -> str:
    """A blank line at the end of the template's file ends every prompt, and is no part of a finished turn."""
    prompt, lead = chat.between("question", QUESTION).rstrip(), chat.between("answer", QUESTION, ANSWER)
    return before_answer(chat, "answer") or (lead[len(prompt) :].lstrip() if lead.startswith(prompt) else "")
