"""Shows what `--run` measured: the figures, the two continuations side by side, and the error by layer."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from itertools import zip_longest
from math import log10

from tokcheck.model.computation import Computation, Continuation, Measured
from tokcheck.model.display import escape, shorten
from tokcheck.report.style import table

_COLUMN, _MOST_LINES = 46, 4
_CHART_WIDTH, _CHART_HEIGHT, _AXIS_WIDTH = 720, 160, 48
# The chart's scale is logarithmic, between these powers of ten.
_LOWEST, _HIGHEST = -4, 1
TABLE_HEADER = ("bits", "divergence", "same top token", "outputs")


def run_lines(result: Computation) -> list[str]:
    """The lines are escaped."""
    lines = [f"outputs: {result.answer}, in {escape(result.runtimes[1])} against {escape(result.runtimes[0])}"]
    lines[0] += f" in {result.reference_precision}" if result.reference_precision else ""
    lines += [f"  {_figures(result, measured)}" for measured in (result.short, result.long) if measured]
    return [*lines, *(f"  {line}".rstrip() for it in result.continuations for line in _side_by_side(it))]


def _figures(result: Computation, measured: Measured) -> str:
    found = f"{result.measure} {measured.divergence:.4f} (expected up to {measured.expected:.2g})"
    if measured.top_token_agreement is None:
        return f"{found} over {measured.positions} texts"
    where = f"in {measured.tokens:,} tokens: " if measured is result.long else ""
    agreement = f"the same top token at {measured.top_token_agreement:.0%} of {measured.positions} positions"
    return f"{where}{found}, and {agreement}"


def _side_by_side(it: Continuation) -> Iterator[str]:
    yield f"{'asked' if it.is_chat else 'continuing'} `{escape(it.prompt)}`"
    sides = ((it.reference, it.reference_stops), (it.candidate, it.candidate_stops))
    texts = (
        shorten(escape(text), _COLUMN * (_MOST_LINES - 1)) + (" [stops]" if stops else " [goes on]") * it.is_chat
        for text, stops in sides
    )
    rows = zip_longest(*(textwrap.wrap(text.strip(), _COLUMN) for text in texts), fillvalue="")
    yield from (
        f"  {line}" for line in table([(left, "│", right) for left, right in [("reference", "candidate"), *rows]])
    )


def table_cells(result: Computation | None) -> tuple[str, ...]:
    """One file's cells under `TABLE_HEADER`."""
    measured = result.worst if result else None
    agreement = measured.top_token_agreement if measured else None
    return (
        f"{result.bits:.1f}" if result and result.bits else "-",
        f"{measured.divergence:.4f}" if measured else "-",
        "-" if agreement is None else f"{agreement:.0%}",
        result.answer if result else "not run",
    )


def layer_chart(result: Computation) -> str:
    """An SVG with a bar for each layer, and a line at the error that the precision explains. It holds only numbers."""
    measured = result.worst
    if measured is None or not measured.layer_errors or measured.layer_limit is None:
        return ""
    step, right = (_CHART_WIDTH - _AXIS_WIDTH) / len(measured.layer_errors), _CHART_WIDTH
    parts = [
        f'<text x="0" y="{_height(10**power) + 4:.0f}">{100 * 10**power:g}%</text>'
        for power in range(_LOWEST, _HIGHEST)
    ]
    for layer, error in enumerate(measured.layer_errors):
        left, top = _AXIS_WIDTH + layer * step, _height(error)
        kind = "departs" if layer == measured.departing_layer else "layer"
        parts.append(
            f'<rect class="{kind}" x="{left:.1f}" y="{top:.1f}" width="{0.8 * step:.1f}" '
            f'height="{_CHART_HEIGHT - top:.1f}"><title>layer {layer}: {error:.2%}</title></rect>'
        )
        if layer % 5 == 0:
            parts.append(f'<text x="{left:.1f}" y="{_CHART_HEIGHT + 14}">{layer}</text>')
    limit = _height(measured.layer_limit)
    parts.append(f'<line x1="{_AXIS_WIDTH}" x2="{right}" y1="{limit:.1f}" y2="{limit:.1f}"></line>')
    caption = "The error in what each layer adds. The dashed line is what the precision explains."
    return (
        f'<figure><svg role="img" aria-label="The error by layer" viewBox="0 0 {right} {_CHART_HEIGHT + 18}">'
        f'{"".join(parts)}</svg><figcaption class="dim">{caption}</figcaption></figure>'
    )


def _height(error: float) -> float:
    power = min(log10(max(error, 10**_LOWEST)), _HIGHEST)
    return _CHART_HEIGHT * (_HIGHEST - power) / (_HIGHEST - _LOWEST)
