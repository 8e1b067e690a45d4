"""The places at which a template may have one of a few common faults, each with the change that would mend it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tokcheck.editing.jinja.source import Splice, Tag, literal, spliced, tags_of

_MARKS = ("generation", "endgeneration")
_JOINERS = ("+", "~")
_BLANK_STRING = re.compile(r"""(['"])(?:\s|\\[nrt])+\1""")


def shorter_openings(source: str, bos: str) -> Iterator[Splice]:
    """Each takes away a BOS, or white space that may come before one. Those that change least come first."""
    if source != source.lstrip():
        yield Splice(0, len(source) - len(source.lstrip()))
    for tag in tags_of(source):
        is_alone = tag.words == ["bos_token"] and not tag.statement
        if is_alone:
            yield Splice(tag.start, tag.end)
            yield Splice(tag.tokens[0].start, tag.tokens[0].end, "''")  # the tag may be needed for its dashes
        for place in (place for place, word in enumerate(tag.words) if word == "bos_token"):
            yield from _without_operand(tag, place)
            if place > 1 and _BLANK_STRING.fullmatch(tag.words[place - 2]):
                yield from _without_operand(tag, place - 2)
        if tag.words[:1] == ["bos_token"] and tag.opening.text == "{{":
            yield Splice(tag.start, tag.opening.end, "{{-")
    for found in re.finditer(rf"((?:\s|\\n)*){re.escape(bos)}", source):
        yield Splice(found.end(1), found.end())
        yield Splice(*found.span(1))
    # A BOS that opens every turn is one too many only in the first.
    tokens = (token for tag in tags_of(source) for token in tag.tokens if token.text == "bos_token")
    yield from (Splice(token.start, token.end, "('' if loop.first else bos_token)") for token in tokens)


def _without_operand(tag: Tag, place: int) -> Iterator[Splice]:
    if place + 2 < len(tag.words) and tag.words[place + 1] in _JOINERS:
        yield Splice(tag.tokens[place].start, tag.tokens[place + 2].start)
    elif place > 1 and tag.words[place - 1] in _JOINERS:
        yield Splice(tag.tokens[place - 2].end, tag.tokens[place].end)


def arguments_kept_as_text(source: str) -> Iterator[Splice]:
    for tag in tags_of(source):
        for use in tag.uses():
            if use.name == "tojson" and "arg" in use.subject:
                text = f"{use.subject} if {use.subject} is string else {source[use.start : use.end]}"
                is_whole_tag = (use.start, use.end) == (tag.tokens[0].start, tag.tokens[-1].end)
                yield Splice(use.start, use.end, text if is_whole_tag else f"({text})")


def null_content_as_empty(source: str) -> Iterator[Splice]:
    for tag in tags_of(source):
        for place in range(1, len(tag.words)):
            is_attribute = tag.words[place - 1 : place + 1] == [".", "content"]
            is_item = tag.words[place] == "]" and tag.words[place - 1][1:-1] == "content"
            if (is_attribute or is_item) and tag.words[place + 1 : place + 2] not in (["is"], ["="], ["or"]):
                first = tag.start_of_value(place)
                yield Splice(tag.tokens[first].start, tag.tokens[place].end, f"({tag.text_of(first, place)} or '')")


def without_marks(source: str) -> Iterator[str]:
    """A mark may also take white space away, and an empty comment in its place does the same."""
    marks = [tag for tag in tags_of(source) if tag.statement in _MARKS]
    yield spliced(source, (Splice(tag.start, tag.end) for tag in marks))
    if marks:
        comments = ((tag, f"{tag.opening.text} {tag.closing.text}".replace("%", "#")) for tag in marks)
        yield spliced(source, (Splice(tag.start, tag.end, text) for tag, text in comments))


def loops_of(source: str) -> Iterator[tuple[Tag, Tag]]:
    """The first and the last tag of each loop that may go over the messages, from the last loop to the first."""
    loops, opened = [], []
    for tag in tags_of(source):
        if tag.statement == "for":
            opened.append(tag)
        elif tag.statement == "endfor" and opened:
            first = opened.pop()
            loops += [(first, tag)] if not opened else []
    return reversed(loops)


def with_marks(source: str, loop: tuple[Tag, Tag], header: str) -> str:
    """Marks what the loop writes for the assistant after `header`, wherever in its body that is written."""
    first, last = loop
    # In a loop over positions, the variable is no message.
    message = f"messages[{first.words[1]}]" if "range" in first.words else first.words[1]
    condition, before, answer = f"{message}.role == 'assistant'", "", "whole_turn"
    if header:
        parts = f"whole_turn.split({literal(header)}, 1)"
        condition += f" and {literal(header)} in whole_turn"
        before, answer = f"{{{{ {parts}[0] + {literal(header)} }}}}", f"{parts}[1]"
    # The new tags take over the dashes of the loop's own, so that the same white space is written.
    ending = (
        f"{last.opening.text} endset %}}{{% if {condition} %}}{before}"
        f"{{% generation %}}{{{{ {answer} }}}}{{% endgeneration %}}{{% else %}}{{{{ whole_turn }}}}{{% endif %}}"
    )
    opening = f"{{% set whole_turn {first.closing.text}"
    return spliced(source, [Splice(first.end, first.end, opening), Splice(last.start, last.start, ending)])
