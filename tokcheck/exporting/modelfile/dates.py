"""Writes today's date in Go as a Jinja template spells it. Ollama offers only the form 2025-03-14."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

from tokcheck.exporting.modelfile.go_text import Pieces, action, block

# The day on which a template is sampled. No template has it in its text, and it is not the day of the proof.
SAMPLE_DAY = datetime(2087, 11, 23)
_FORMAT = re.compile(r"""strftime_now\(\s*(['"])(.+?)\1""")
_NUMBERS = {"%Y": "slice currentDate 0 4", "%m": "slice currentDate 5 7", "%d": "slice currentDate 8 10"}
_MONTH_NAMES = ("%b", "%B")


def date_slots(jinja: str) -> dict[str, Pieces]:
    """The code for each way in which the template may have written the sample day."""
    # A format of one number is left out, since the same digits may stand elsewhere in a prompt.
    formats = [found[2] for found in _FORMAT.finditer(jinja) if "%Y" in found[2]]
    slots = {SAMPLE_DAY.strftime(form): _spelled(form) for form in formats}
    slots[SAMPLE_DAY.date().isoformat()] = action("currentDate")
    slots[(SAMPLE_DAY - timedelta(1)).date().isoformat()] = action("yesterdayDate")
    return slots


def _spelled(form: str) -> Pieces:
    pieces: Pieces = ()
    for part in filter(None, re.split(r"(%.)", form)):
        if part in _NUMBERS:
            pieces += action(_NUMBERS[part])
        elif part in _MONTH_NAMES:
            for month in range(1, 13):
                name = SAMPLE_DAY.replace(month=month).strftime(part)
                pieces += block(f'if eq ({_NUMBERS["%m"]}) "{month:02}"', (name,))
        else:
            pieces += (SAMPLE_DAY.strftime(part),)
    return pieces
