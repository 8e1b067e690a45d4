"""The text that `map` prints."""

from __future__ import annotations

import textwrap

from tokcheck.mapping.result import IdMap, Side, Token
from tokcheck.model.display import SAMPLE_COUNT, count, escape, quote
from tokcheck.report.style import Style, ci_safe, table

_QUESTIONS = {
    "draft_llama_cpp": "Can B draft for A in llama.cpp?",
    "draft_vllm": "Can B draft for A in vLLM?",
    "merge": "Can their weights be merged as they are?",
    "ids_a_to_b": "Can token ids pass from A to B?",
    "ids_b_to_a": "Can token ids pass from B to A?",
    "logits": "Can logits pass between them?",
}
_ANSWERS = {True: ("good", "yes"), False: ("error", "no"), None: ("warning", "unknown")}
_LINE, _TOKEN = 100, 32


def render_map(result: IdMap, style: Style, saved_as: str | None = None) -> str:
    lines = [*table([_side("A", result.a), _side("B", result.b)]), ""]
    lines += [f"{style('bold', result.relation)}: {result.summary}", *_counts(result)]
    clashes = [f"id {it.id} is {quote(it.a, _TOKEN)} in A and {quote(it.b, _TOKEN)} in B" for it in result.clashes]
    lines += _section(style, "Added tokens that clash", clashes)
    lines += _section(style, "Added tokens that moved", list(map(_token, result.moved_added)))
    lines.append("")
    for name, use in result.uses.items():
        lines.append(f"{_QUESTIONS[name]} {style(*_ANSWERS[use.ok])}")
        wrapped = textwrap.wrap(escape(use.reason), _LINE, break_long_words=False, break_on_hyphens=False)
        lines += [f"  {line}" for line in wrapped]
    if saved_as is not None:
        lines += ["", f"Saved the map to {escape(saved_as)}"]
    return ci_safe("\n".join(lines) + "\n")


def _side(name: str, side: Side) -> list[str]:
    rows = f" in {count(side.rows, 'row')}" if side.rows not in (None, side.tokens) and side.rows else ""
    return [name, escape(side.path), f"{count(side.tokens, 'token')}{rows}, {side.spelling}"]


def _counts(result: IdMap) -> list[str]:
    labels = {"same_id": "same id", "moved": "moved", "only_a": "only in A", "only_b": "only in B"}
    examples = {name: ", ".join(map(_token, result.examples.get(name, ()))) for name in labels}
    return [f"  {labels[name]:<9} {getattr(result.counts, name):>9,}  {examples[name]}".rstrip() for name in labels]


def _token(token: Token) -> str:
    place = "" if token.a is None or token.b is None else f" {token.a} -> {token.b}"
    return quote(token.text, _TOKEN) + place


def _section(style: Style, title: str, items: list[str]) -> list[str]:
    if not items:
        return []
    rest = [f"and {len(items) - SAMPLE_COUNT:,} more (see --format json)"] if len(items) > SAMPLE_COUNT else []
    return ["", style("bold", title), *(f"  {item}" for item in items[:SAMPLE_COUNT] + rest)]
