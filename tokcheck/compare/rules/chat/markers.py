"""Whether the markers and white space that a template writes reach the model."""

from __future__ import annotations

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Named, Stage, UncheckedError, rule
from tokcheck.compare.rules.chat.view import Chat, chat_of, title
from tokcheck.knowledge.chat_formats import MARKER, OPENER_BY_TURN_END
from tokcheck.knowledge.converter import CONTROL_BY_SHAPE
from tokcheck.knowledge.families import family_of
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.vocab import WHOLE_KINDS, Kind, Matching
from tokcheck.runtimes.chat.conversations import ANSWER, CONVERSATIONS, FOLLOW_UP, QUESTION
from tokcheck.runtimes.chat.prompts import render
from tokcheck.runtimes.runtime import TOOL_TEMPLATE, Model

BARRED = re.compile(r"<[|｜][^<>\s]{1,48}>")
# Characters that show a marker is meant as a token, and is not everyday markup such as `<b>` or `<tools>`.
_DELIBERATE = re.compile(r"[|｜_▁]|^\[")
_COUNTERPART = re.compile(r"[/\d]")

# Matches a marker, or one that has lost its first or last bracket.
_POSSIBLE_MARKER = re.compile(rf"<[|｜]\w{{2,48}}[|｜](?![>|｜])|{MARKER.pattern}|(?<![<\w|])\|\w{{2,48}}\|>")
# These conversations are not searched: they hold our own markup, or repeat another in a form that may be garbled.
_SKIPPED_CONVERSATIONS = {"past-reasoning", *(name for name, it in CONVERSATIONS.items() if it.is_variant)}
_MOST_MARKERS = 64

_SIMILAR_ENOUGH = 0.86
_LOOK_ALIKES = str.maketrans("｜▁-", "|__")


class Broken(NamedTuple):
    """A marker that a template writes, and that is not encoded as one token."""

    chat: Chat
    text: str
    is_common: bool  # it occurs in plain conversations


def chats_of(model: Model) -> Iterator[Chat]:
    """The main template, and the one for tools."""
    if main := chat_of(model):
        yield main
        if main.name != TOOL_TEMPLATE and TOOL_TEMPLATE in model.template_texts:
            yield Chat(model, TOOL_TEMPLATE, render(model, TOOL_TEMPLATE))


def broken_markers(model: Model) -> Iterator[Broken]:
    for chat in chats_of(model):
        if not model.parses_specials:
            raise UncheckedError("the tokenizer does not say how special tokens are found in text")
        found: dict[str, bool] = {}
        for name, text in chat.rendered.texts.items():
            is_common = chat.name != TOOL_TEMPLATE and (CONVERSATIONS[name].is_common or name == "system")
            for marker in () if name in _SKIPPED_CONVERSATIONS else _broken_in(chat, text):
                found[marker] = found.get(marker, False) or is_common
        yield from (Broken(chat, *item) for item in list(found.items())[:_MOST_MARKERS])


def _broken_in(chat: Chat, text: str) -> Iterator[str]:
    tokens = Counter(map(chat.model.text_of, chat.ids(text)))
    for marker, written in Counter(_POSSIBLE_MARKER.findall(text)).most_common(_MOST_MARKERS):
        # A token may hold more than the marker, such as a newline after it.
        if sum(times * token.count(marker) for token, times in tokens.items()) < written:
            yield marker


@rule(
    Stage.CHAT,
    reads=["prompts"],
    effect="encodes",
    fix="sometimes",
    uses=["files", "tokens"],
    needs=[needs.TEMPLATE, needs.CHAT],
    subjects_in_server=["served markers"],
)
def marker_split(model: Model) -> Iterator[Fault]:
    """A marker of the chat template is in the vocabulary, but is encoded as several pieces.

    Harm: the model sees spelled-out text where it was trained on one token, and copies it into its answers.
    Example: `<|im_start|>` typed NORMAL in a GGUF.
    Fix: retype it (safe for the shape `<|...|>`, as in the converter; else unsafe), or clear its flags (unsafe).
    """
    vocab, roles = model.vocab, (model.id_of("bos"), model.id_of("eos"))
    broken = {vocab.index[found.text]: found for found in broken_markers(model) if found.text in vocab.index}
    certain = [i for i, found in broken.items() if _DELIBERATE.search(found.text) or i in roles]
    ids = [i for i, found in broken.items() if i in certain or found.is_common]
    if not ids:
        return
    plain = [i for i in ids if vocab.kinds[i] not in WHOLE_KINDS]
    yield Fault(
        "the model will see markers in pieces: "
        f"the chat template writes {listing(map(model.describe, ids))}, which is not encoded as one token",
        model.locate("kinds" if plain else "matching"),
        "error" if any(broken[i].is_common for i in certain) else "warning",
        help="make it a special token" if plain else "clear its `normalized` and `single_word` flags",
        notes=[f"{model.describe(i)} has the type {vocab.kind(i).name}" for i in plain[:4]],
        evidence={"ids": ids},
        subjects=ids,
        edits=_retyping(model, plain, certain) + _unflagging(model, [i for i in ids if i not in plain]),
        assumes_complete=True,
    )


def _retyping(model: Model, ids: list[int], certain: list[int]) -> list[Edit]:
    kinds = {i: Kind.CONTROL if i in certain else Kind.USER_DEFINED for i in ids}
    is_safe = model.traits.stores_token_types and all(CONTROL_BY_SHAPE.fullmatch(model.text_of(i)) for i in ids)
    return [Edit("kinds", kinds, safe=is_safe)] if kinds else []


def _unflagging(model: Model, ids: list[int]) -> list[Edit]:
    flags = {i: model.vocab.matching.get(i, Matching()) for i in ids}
    cleared = {i: Matching(old.lstrip, old.rstrip) for i, old in flags.items() if old.normalized or old.single_word}
    return [Edit("matching", cleared, safe=False)] if cleared else []


@rule(Stage.CHAT, reads=["prompts"], effect="renders", fix="sometimes", needs=[needs.TEMPLATE, needs.CHAT])
def marker_unknown(model: Model) -> Iterator[Fault]:
    """A marker of the chat template is not in the vocabulary.

    Harm: if it is a typo of a token, the model misses a turn boundary. If no token resembles it this is a note, since
    some families, such as OLMo 2, are trained on plain-text markers.
    Example: `<|im_start>` for `<|im_start|>`.
    Fix: write the nearest token in its place (unsafe).
    """
    plain = []
    typos: dict[str, list[tuple[Broken, str]]] = {}
    for found in broken_markers(model):
        if found.text in model.vocab.index or not _DELIBERATE.search(found.text):
            continue
        if meant := _intended_token(model, found):
            typos.setdefault(found.chat.name, []).append((found, meant))
        elif BARRED.match(found.text):
            plain.append(found)
    yield from (_typo_fault(model, found) for found in typos.values())
    if plain and not has_foreign_format(model):
        message = f"the chat template writes {listing(dict.fromkeys(quote(b.text) for b in plain))} as plain text"
        yield Fault(message, plain[0].chat.location, "note", assumes_complete=True)


def _intended_token(model: Model, found: Broken) -> str | None:
    """The token that a marker misspells. A closing tag is no typo of the opening one, nor one number of another."""
    nearest = nearest_token(model, found.text)
    return nearest if nearest and _COUNTERPART.findall(nearest) == _COUNTERPART.findall(found.text) else None


def nearest_token(model: Model, marker: str) -> str | None:
    """The whole token of which this is most likely a misspelling."""
    texts = (model.vocab.texts[token_id] for token_id in model.whole_ids)
    tokens = {text.translate(_LOOK_ALIKES).lower(): text for text in texts if abs(len(text) - len(marker)) <= 2}
    close = difflib.get_close_matches(marker.translate(_LOOK_ALIKES).lower(), tokens, 1, _SIMILAR_ENOUGH)
    return tokens[close[0]] if close and tokens[close[0]] != marker else None


def _typo_fault(model: Model, typos: list[tuple[Broken, str]]) -> Fault:
    chat = typos[0][0].chat
    source = corrected = model.template_texts[chat.name]
    for found, meant in typos:
        # A marker that lost a bracket is part of the right one, which must stay as it is.
        corrected = meant.join(part.replace(found.text, meant) for part in corrected.split(meant))
    return Fault(
        f"the model will miss a marker: {title(chat.name)} writes "
        f"{listing(quote(found.text) for found, _ in typos)}, which is not a token",
        chat.location,
        "error" if any(found.is_common for found, _ in typos) else "warning",
        help=f"did you mean {listing(quote(meant) for _, meant in typos)}?",
        evidence={"markers": {found.text: meant for found, meant in typos}},
        subjects=[Named("template", chat.name)],
        edits=[Edit("template", corrected, chat.name, safe=False)] if corrected != source else [],
        assumes_complete=True,
    )


@rule(Stage.CHAT, reads=["prompts"], effect="renders", needs=[needs.TEMPLATE, needs.CHAT])
def template_foreign(model: Model) -> Iterator[Fault]:
    """The chat template is another family's: it writes markers that are not tokens, and never the vocabulary's own.

    Harm: the model sees no turn boundaries that it knows. It is an error if an answer ends in such a marker too, since
    nothing then stops it. Otherwise the model may have been tuned this way, so it is a warning.
    Example: Llama 3.1's template in SmolLM2, which then repeats the question.
    Fix: use the template that the model was trained with.
    """
    found, is_sure = _plain_markers(model), has_foreign_format(model)
    family = family_of(model.vocab)
    usual = family.turn_marker if family else None
    is_unusual = usual and not any(usual in text for text in model.template_texts.values())
    if not (is_sure or (is_unusual and any(BARRED.match(it.text) for it in found))):
        return
    own = usual or _opener_for_eos(model)
    markers = list(dict.fromkeys(it.text for it in found))
    advice = "use the template that the model was trained with"
    yield Fault(
        f"the model {'will' if is_sure else 'may'} not see where turns begin and end: the chat template writes "
        f"{listing(map(quote, markers))}, which {f'the {family.name}' if family else 'its'} vocabulary lacks",
        found[0].chat.location,
        "error" if is_sure else "warning",
        help=f"{advice}, which writes `{own}`"
        if own
        else f"{advice}; if this is it, its markers were never made tokens",
        evidence={"markers": markers},
        subjects=["foreign markers"],
        follows=[Named("template", found[0].chat.name)],
        assumes_complete=True,
    )


def has_foreign_format(model: Model) -> bool:
    """Whether the template's markers are not tokens, not even the one that ends an answer."""
    found = _plain_markers(model)
    return bool(found) and _ends_answers_in_plain_text(found)


def _plain_markers(model: Model) -> list[Broken]:
    """The markers of ordinary chats that are no tokens, and no misspelling of one."""
    absent = (it for it in broken_markers(model) if it.is_common and it.text not in model.vocab.index)
    return [it for it in absent if _DELIBERATE.search(it.text) and not _intended_token(model, it)]


def _opener_for_eos(model: Model) -> str | None:
    """The token that opens a turn in the format whose end is the model's EOS."""
    opener = OPENER_BY_TURN_END.get(model.text_of(model.id_of("eos")))
    return opener if opener in model.vocab.index else None


def _ends_answers_in_plain_text(found: list[Broken]) -> bool:
    """Whether a marker that is no token ends an answer, and neither a token nor a stop string does."""
    chat = found[0].chat
    last, inner = chat.between("answer", ANSWER), chat.between("turns", ANSWER, FOLLOW_UP)
    if any(stop.strip() and stop in last + inner for stop in chat.model.chat.stop_strings()):
        return False
    ends_with_token = any(token_id in (chat.model.stops or ()) for token_id in chat.markers(last + inner))
    if ends_with_token or chat.markers(last):
        return False
    if last:
        return any(it.text in last for it in found)
    # Ollama's templates leave the last answer open. There, what ends an earlier answer and a question too is the ender.
    endings = (inner.lstrip(), chat.between("question", QUESTION).lstrip())
    return any(all(ending.startswith(it.text) for ending in endings) for it in found)


@rule(Stage.CHAT, reads=["prompts"], effect="encodes", uses=["files"], needs=[needs.TEMPLATE, needs.CHAT])
def template_space_stripped(model: Model) -> Iterator[Fault]:
    """The chat template writes white space that a token's `lstrip` or `rstrip` flag swallows.

    Harm: the ids depend on the runtime. A GGUF cannot hold the flags, and llama.cpp strips only for known names.
    Example: Phi-3 writes a newline after `<|user|>`, and the model never sees it.
    Fix: keep what the model was trained with; for Phi-3, keep `phi-3` in the GGUF's name.
    """
    stripping = {i: flags for i, flags in model.vocab.matching.items() if flags.lstrip or flags.rstrip}
    if not stripping or not (chat := chat_of(model)):
        return
    text = chat.text("turns") or chat.text("question")
    found = [
        i for i in dict.fromkeys(chat.ids(text)) if i in stripping and _strips(model.text_of(i), stripping[i], text)
    ]
    if found:
        yield Fault(
            "prompts may differ between runtimes: the white space that the chat template writes beside "
            f"{listing(map(model.describe, found))} is stripped",
            model.locate("matching"),
            "note" if model.traits.strips_by_model_name else "warning",
            help="after converting, run `tokcheck compare SOURCE CONVERTED` to see whether it is still stripped",
            evidence={"ids": found},
            is_guess=True,
        )


def _strips(token: str, flags: Matching, text: str) -> bool:
    sides = ([rf"\s{re.escape(token)}"] if flags.lstrip else []) + ([rf"{re.escape(token)}\s"] if flags.rstrip else [])
    return re.search("|".join(sides), text) is not None
