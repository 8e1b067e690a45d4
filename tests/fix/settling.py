"""Whether one `fix --unsafe` was enough."""

import tokcheck


def unsettled(report, output, source=None):
    """The edits that the same call would still make, and those of any other call that would take one back."""
    if not report.written:
        return []
    again = tokcheck.fix(output, reference=source, unsafe=True).edits
    others = [{}, {"reference": source, "base": True}] if source else []
    later = [edit for options in others for edit in tokcheck.fix(output, unsafe=True, **options).edits]
    made = {(edit.location, repr(edit.old)) for edit in report.edits}
    return [*again, *(edit for edit in later if (edit.location, repr(edit.new)) in made)]
