"""The text of `tokcheck encode`, and of a corpus measurement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from tokcheck.model.display import count, escape
from tokcheck.model.report import Report
from tokcheck.report import tokens
from tokcheck.report.style import Style, inert, table

_LONGEST_LABEL = 24


def render_encodings(results: Sequence[Mapping[str, Any]], style: Style) -> str:
    paths = [escape(result["path"]) for result in results]
    labels = [path if len(path) <= _LONGEST_LABEL else "..." + path[3 - _LONGEST_LABEL :] for path in paths]
    lines = [*tokens.draw(labels, results, style), ""]
    lines += table([(path, count(r["ids"], "token"), r["runtime"]) for path, r in zip(paths, results, strict=True)])
    if len(results) > 1:
        agree = all(result["ids"] == results[0]["ids"] for result in results)
        lines.append(style("good", "the ids are the same") if agree else style("error", "the ids differ"))
    for hint in dict.fromkeys(hint for result in results for hint in result["hints"]):
        where = [path for path, result in zip(paths, results, strict=True) if hint in result["hints"]]
        prefix = "" if len(where) == len(paths) else f"{', '.join(where)}: "
        lines.append(f"{style('warning', 'hint')}: {prefix}{escape(hint)}")
    return inert("\n".join([*lines, ""]))


def corpus_lines(measured: Mapping[str, Any]) -> list[str]:
    """Escaped."""
    expected, found = measured["reference_tokens"], measured["candidate_tokens"]
    lines = [
        f"corpus: {_share(measured['documents_differing'], measured['documents'], 'document')} and "
        f"{_share(measured['tokens_differing'], expected, 'token')} differ",
        f"token count: {found:,} against {expected:,} ({(found - expected) / max(expected, 1):+.2%})",
        *map(escape, unread_lines(measured)),
    ]
    rows = [
        (f"{item['count']:,} times", _pieces(item["reference"]), "->", _pieces(item["candidate"]))
        for item in measured["commonest"]
    ]
    return [*lines, *(f"  {line}" for line in table(rows))]


def unread_lines(measured: Mapping[str, Any]) -> list[str]:
    """What the measurement leaves out. Not escaped."""
    lines = []
    if total := measured.get("unread_rows"):
        first = measured["first_unread_rows"]
        lines.append(f"not measured: {count(total, 'row')} of the corpus that tokcheck does not understand")
        for (path, reason), rows in groupby(first, itemgetter("path", "reason")):
            numbers = [str(row["row"]) for row in rows]
            lines.append(f"  {path}, {'row' if len(numbers) == 1 else 'rows'} {', '.join(numbers)}: {reason}")
        if total > len(first):
            lines.append(f"  and {total - len(first):,} more")
    if total := measured.get("unread_files"):
        first = measured["first_unread_files"]
        rest = f" and {total - len(first):,} more" if total > len(first) else ""
        lines.append(f"not measured: {count(total, 'binary file')} in the corpus: {', '.join(first)}{rest}")
    return lines


def unread_in(report: Report) -> list[str]:
    """For the formats that do not show the measurement. Every pair was measured on the same corpus."""
    return next((unread_lines(pair.corpus) for pair in report.pairs if pair.corpus), [])


def _share(part: int, whole: int, noun: str) -> str:
    return f"{part:,} of {count(whole, noun)} ({part / max(whole, 1):.2%})"


def _pieces(encoding: Mapping[str, Any]) -> str:
    shown = "".join(f"│{tokens.shown_piece(piece)}" for piece in encoding["pieces"][:8]) + "│"
    ids = " ".join(map(str, encoding["ids"][:8]))
    return f"{shown}{'...' if len(encoding['ids']) > 8 else ''} ({ids})" if ids else "nothing"
