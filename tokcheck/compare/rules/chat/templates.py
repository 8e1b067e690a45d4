"""The chat templates of a pair."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat import mending
from tokcheck.compare.rules.chat.abilities import headed_by_loss, lost_abilities, worded
from tokcheck.compare.rules.chat.garbling import default_system, garbling, loss
from tokcheck.compare.rules.chat.view import chat_of, excerpts, location_of, takes_pictures, title
from tokcheck.compare.rules.llamacpp.wording import Wording
from tokcheck.compare.rules.ollama.format import against_reference
from tokcheck.compare.rules.servers.prompts import prompt_faults
from tokcheck.knowledge.families import family_of
from tokcheck.model.display import count, escape, listing
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.readers.claims import DEFAULT_TEMPLATE
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, QUESTION, Conversation
from tokcheck.runtimes.chat.prompts import (
    LONGEST_PROMPT,
    adds_bos_in_chat,
    encode_rendering,
    leading_bos,
    render,
    render_each,
    renderable,
)
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model

_MENDS = (mending.visible_text, mending.one_bos, mending.arguments_once, mending.null_content_as_empty)


class PromptDifference(NamedTuple):
    conversation: Conversation
    notes: list[str]
    # The reference's template fails here, so nothing is known to be right.
    is_extension: bool = False
    # Only a leading BOS differs, and llama.cpp adds that itself.
    is_only_bos: bool = False
    # What the candidate's template does wrong, where that has a name.
    harm: str | None = None


@rule(
    Stage.CHAT,
    reads=["template files", "absent keys"],
    effect="renders",
    fix="always",
    needs=[needs.TEMPLATE_LIST, needs.reference_template_filled, needs.GENERATION],
    may_drift=True,
)
def template_lost(comparison: Comparison) -> Iterator[Fault]:
    """A chat template of the reference is absent.

    Harm: llama.cpp falls back to ChatML and other servers refuse chat requests.
    Example: the template lives in chat_template.jinja, which an older converter does not read.
    Fix: copy it (safe).
    """
    expected, found = comparison.reference.templates, comparison.candidate.templates
    for name, template in (expected or {}).items():
        if name == comparison.reference.overriding_template:
            continue
        if template.value and found is not None and name not in comparison.candidate.template_texts:
            is_only_for_tools = name == TOOL_TEMPLATE and comparison.candidate.main_template
            effect = "the model loses tools" if is_only_for_tools else "chats will fail or use the wrong format"
            yield Fault(
                f"{effect}: {title(name)} is lost",
                comparison.candidate.locate("template"),
                help=f"copy it from {template.location}",
                subjects=[Named("template", name)],
                edits=[Edit("template", template.value, name)],
            )


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="renders",
    fix="sometimes",
    uses=["files", "template text"],
    needs=[needs.TEMPLATE_LIST, needs.reference_template_filled, needs.GENERATION],
    may_drift=True,
)
def template_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A chat template renders to other ids than the reference's.

    Harm: prompts are laid out unlike the training data, or the model loses system messages, tools, reasoning or
    pictures, which then heads the finding. A template that is only reworded is a note. It is a warning if
    the difference shows only where the reference's template fails, only in messages that few clients send, or only in
    a BOS that llama.cpp adds itself.
    An Ollama TEMPLATE is compared less strictly, as in `ollama-template-mismatch`, and is replaced only with Go.
    Example: a GGUF that still holds the template from before the publisher corrected it.
    Fix: copy the reference's template (safe, unless the model would lose an ability, such as tools or pictures).
    """
    yield from _mismatches_by_name(comparison)
    yield from against_reference(comparison)


def _mismatches_by_name(comparison: Comparison) -> Iterator[Fault]:
    reference, candidate = comparison.reference, comparison.candidate
    if reference.traits.is_live or candidate.traits.is_live:
        for fault in prompt_faults(comparison):
            wanted, got = (render(side, side.main_template or DEFAULT_TEMPLATE) for side in (reference, candidate))
            yield headed_by_loss(fault, comparison, wanted, got)
        return
    expected, found = reference.template_texts, candidate.template_texts
    names = [name for name in expected if name in found and found[name] != expected[name]]
    for name in [name for name in names if name not in renderable(reference) or name not in renderable(candidate)]:
        names.remove(name)
        yield _mismatch(comparison, name, "differs, and one side names a format built into llama.cpp", "warning", [])
    if not names:
        return
    # Render both with the reference's special tokens, because another rule reports a wrong one.
    tokens = reference.chat.template_variables()
    references = dict(render_each(reference, tokens))
    for name, rendered in render_each(candidate, tokens):
        if name in names:
            wanted, got = _under_one_renderer(references[name], rendered)
            fault = _keeping_abilities(_judge(comparison, name, wanted, got), wanted, got)
            yield headed_by_loss(fault, comparison, wanted, got)
            names.remove(name)
        if not names:
            return


def _keeping_abilities(fault: Fault, expected: Rendered, found: Rendered) -> Fault:
    """A template of the same format may be the reference's with something added. Copying would take that away."""
    lost = lost_abilities(found, expected)
    if not (fault.edits and lost and _have_one_format(expected, found)):
        return fault
    return replace(
        fault,
        notes=[*fault.notes, f"the reference's template does not take {worded(lost)}, and this one does"],
        edits=[replace(edit, safe=False) for edit in fault.edits],
    )


def _have_one_format(one: Rendered, other: Rendered) -> bool:
    """Judged by what follows a question, since a default system message often differs."""
    endings = {it.texts.get("question", "").partition(QUESTION)[2] for it in (one, other)}
    return len(endings) == 1


def _under_one_renderer(expected: Rendered, found: Rendered) -> tuple[Rendered, Rendered]:
    """Leaves a runtime's own ways out, so that only the templates differ. Two GGUFs have the same renderer already."""
    if expected.in_python and found.in_python and "question" not in {**expected.unknown, **found.unknown}:
        return expected, found
    expected, found = _as_written(expected), _as_written(found)
    if expected.given_text and found.given_text:
        return expected, found
    return expected.given_text or expected, found.given_text or found


def _as_written(rendered: Rendered) -> Rendered:
    """A template that was written for llama.cpp may fail in Python, and then llama.cpp's prompt stands in."""
    if (python := rendered.in_python) is None:
        return rendered
    is_foreign = any(it.is_common and key not in python.texts for key, it in CONVERSATIONS.items())
    stand_ins = {key: text for key, text in rendered.texts.items() if is_foreign and CONVERSATIONS[key].is_common}
    return replace(python, texts={**stand_ins, **python.texts})


def _judge(comparison: Comparison, name: str, expected: Rendered, found: Rendered) -> Fault:
    if not expected.texts:
        fault = _mismatch(comparison, name, "differs from the reference's, which does not render", "warning", [], False)
        return replace(fault, help="run `tokcheck check REFERENCE` to see why, and compare with a working template")
    differing = list(differences(comparison.reference, comparison.repaired, expected, found))
    if not differing and (reason := expected.unknown.get("question") or found.unknown.get("question")):
        raise UncheckedError(f"the templates differ, and their prompts are not known: {reason}")
    if not differing:
        return _mismatch(comparison, name, "is worded differently, and gives the same ids", "note", [], False)
    if _is_mended_copy(comparison, name):
        return _mismatch(comparison, name, "is the reference's, with faults mended", "note", differing, False)
    if serious := [item for item in differing if not (item.is_extension or item.is_only_bos)]:
        serious.sort(key=lambda item: (item.conversation.is_variant, item.conversation.is_variant and not item.harm))
        first = serious[0].conversation
        message = f"gives other ids than the reference's for {first.title}"
        message += f": it {harm}" if (harm := serious[0].harm) else ""
        return _mismatch(comparison, name, message, "warning" if first.is_variant else "error", serious)
    if masked := [item for item in differing if item.is_only_bos]:
        message = "differs by a leading BOS, which llama.cpp adds itself and other programs do not"
        return _mismatch(comparison, name, message, "warning", masked)
    message = f"accepts {differing[0].conversation.title}, unlike the reference's"
    fault = _mismatch(comparison, name, message, "warning", differing, False)
    return replace(fault, help=f"unless the change was meant, copy it from {location_of(comparison.reference, name)}")


def _is_mended_copy(comparison: Comparison, name: str) -> bool:
    """Whether `fix` makes the candidate's template of the reference's, so that copying it would undo a repair."""
    wording = Wording.of(comparison.reference, name)
    found = wording.reworded(comparison.candidate.template_texts[name])
    needs_bos = (family := family_of(comparison.reference.vocab)) and family.adds_bos
    for mend in (*_MENDS, *([mending.leading_bos] if needs_bos else [])):
        if (mended := mend(wording)) and not mend(found):
            wording = mended
    return wording.source != comparison.reference.template_texts[name] and found.keeps(wording)


def _mismatch(
    comparison: Comparison,
    name: str,
    message: str,
    severity: Severity,
    found: list[PromptDifference],
    copy: bool = True,
) -> Fault:
    others = [item.conversation.title for item in found[1:]]
    return Fault(
        f"{title(name)} {message}",
        location_of(comparison.candidate, name),
        severity,
        help=f"copy it from {location_of(comparison.reference, name)}" if copy else "",
        notes=[*(found[0].notes if found else ()), *([f"also for {listing(others, 2)}"] if others else ())],
        evidence={"template": name, "conversations": [item.conversation.name for item in found]},
        subjects=[Named("template", name)],
        edits=[Edit("template", comparison.reference.template_texts[name], name)] if copy else [],
    )


def differences(reference: Model, candidate: Model, expected: Rendered, found: Rendered) -> Iterator[PromptDifference]:
    for name, conversation in CONVERSATIONS.items():
        wanted, got = expected.texts.get(name), found.texts.get(name)
        if name in expected.unknown or name in found.unknown:
            continue
        if wanted == got or (name == "picture" and not takes_pictures(reference)):
            continue
        if wanted is None:
            yield PromptDifference(conversation, ["only the reference's template fails on it"], is_extension=True)
        elif flaw := garbling(conversation, wanted):
            if got is not None and not garbling(conversation, got):
                yield PromptDifference(conversation, [f"only the reference's template {flaw}"], is_extension=True)
        elif got is None:
            failure = found.fatal or found.failures[name]
            yield PromptDifference(conversation, [f"it fails here: {escape(failure.message)}"], harm="fails")
        elif not same_ids(reference, wanted, got):
            bos = reference.text_of(reference.id_of("bos"))
            adds = adds_bos_in_chat(candidate)
            is_only_bos = (adds and wanted == bos + got and not got.startswith(bos)) or (
                adds_bos_in_chat(reference) and got == bos + wanted and not wanted.startswith(bos)
            )
            harm = garbling(conversation, got) or loss(got, wanted)
            if name == "question" and _default_system_of(expected) and _default_system_of(found) == "":
                harm = harm or "leaves out the default system prompt"
            yield PromptDifference(conversation, excerpts(wanted, got), is_only_bos=is_only_bos, harm=harm)


def _default_system_of(rendered: Rendered) -> str | None:
    return default_system(rendered.texts["question"], rendered.texts.get("system", ""))


def same_ids(reference: Model, wanted: str, got: str) -> bool:
    if reference.encode_error or max(len(wanted), len(got)) > LONGEST_PROMPT:
        return False
    return encode_rendering(reference, wanted) == encode_rendering(reference, got)


@rule(
    Stage.CHAT,
    reads=["template files", "prompts"],
    effect="renders",
    fix="sometimes",
    uses=["files"],
    needs=[needs.TEMPLATE_LIST, needs.reference_template_filled],
)
def template_added(comparison: Comparison) -> Iterator[Fault]:
    """The candidate has a chat template that the reference lacks.

    Harm: chats are laid out in a format that the model may never have seen. Fine-tunes add one on purpose, and so do
    converters for a few families, so it is a warning only between two files of one format without `--base`.
    Example: another model's template left in a GGUF by a script that copied its keys.
    Fix: remove it (unsafe: the model may have been trained with it).
    """
    reference, candidate = comparison.reference, comparison.candidate
    is_copy = reference.artifact.format is candidate.artifact.format and not comparison.is_ancestor
    for name in candidate.template_texts:
        if name not in reference.template_texts and name != candidate.overriding_template:
            yield Fault(
                f"chats may use a format that the model never saw: {title(name)} is not in the reference",
                location_of(candidate, name),
                "warning" if is_copy else "note",
                help="remove it, unless the model was trained with it" if is_copy else "",
                subjects=[Named("added template", name)],
                edits=[Edit("template", None, name, safe=False)] if is_copy else [],
            )


@rule(
    Stage.CHAT, reads=["prompts"], effect="renders", needs=[needs.TEMPLATE, needs.CHAT], subjects_in_server=["add_bos"]
)
def chat_bos_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The two runtimes start a chat prompt with different numbers of BOS tokens.

    Harm: small for most models, so this is a note. llama.cpp adds a BOS to chats as to any prompt, and transformers
    adds none.
    Example: Zephyr, whose tokenizer adds a BOS and whose template writes none.
    Fix: none. Turning `add_bos_token` off would correct chats and break raw prompts.
    """
    reference, candidate = comparison.reference, comparison.repaired
    if adds_bos_in_chat(reference) == adds_bos_in_chat(candidate):
        return
    if not (expected := chat_of(reference)) or not (found := chat_of(candidate)):
        return
    wanted, got = leading_bos(reference, expected.text("question")), leading_bos(candidate, found.text("question"))
    if wanted != got and not (got > 1 and candidate.overriding_template):  # chat-bos-doubled reports that
        yield Fault(
            f"a chat prompt starts with {count(got, 'BOS token')} here, and with {wanted} in the reference",
            found.location,
            "warning",
            "runtime",
            notes=["llama.cpp adds a BOS to a chat unless the template starts with one; transformers adds none"],
            evidence={"reference": wanted, "candidate": got},
            subjects=["chat bos"],
        )
