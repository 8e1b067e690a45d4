"""How a `Report` shows itself to `print` and in a notebook."""

from __future__ import annotations

import html

from tokcheck.model.display import escape
from tokcheck.model.report import ExportReport, FixReport, Report, WriterFixReport
from tokcheck.report.html import render_html
from tokcheck.report.style import Style
from tokcheck.report.summary import error_lines
from tokcheck.report.text import render_export, render_text


def as_text(report: Report) -> str:
    if isinstance(report, ExportReport):
        return render_export(report, Style()).rstrip("\n")
    return "\n".join(
        [*map(escape, error_lines(report)), render_text(report, Style(), is_plan=_is_plan(report))]
    ).rstrip("\n")


def as_notebook_html(report: Report) -> str:
    """The frame keeps the page's style sheet away from the notebook's own."""
    page = html.escape(render_html(report, is_plan=_is_plan(report)))
    style = "width: 100%; height: 30rem; border: 0; resize: vertical"
    return f'<iframe sandbox title="tokcheck report" style="{style}" srcdoc="{page}"></iframe>'


def _is_plan(report: Report) -> bool:
    return isinstance(report, FixReport) and not report.written and not isinstance(report, WriterFixReport)
