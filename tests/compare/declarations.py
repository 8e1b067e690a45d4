"""Holds each rule to what it declares, whenever a test makes it fire."""

import copy
from dataclasses import replace

from tokcheck.compare.needs import CANDIDATE, MODEL, first_unmet
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.memo import Memo
from tokcheck.model.parts import NotShown
from tokcheck.model.vocab import WHOLE_KINDS, Kind
from tokcheck.runtimes.runtime import Pipeline

# No input shows one of these and hides the part, so a rule that reads one of them may look at the part too.
SHOWN_WITH = {
    "keys": ("files", "tokens", "ids", "decoding", "prompts", "stops", "absent keys"),
    "ids": ("files", "tokens", "decoding", "prompts"),
    "tokens": ("files",),
    "types": ("files",),
    "pipeline": ("files",),
    "stops": ("files",),
    "decoding": ("files",),
    "prompts": ("files",),
    "template text": ("files",),
    "settings": ("tensors",),
    "tensors": (),
    "files": (),
}


def _refuse(*_):
    raise UnsupportedError("it is hidden")


class _Answering:
    """A facet of the whole model, with some answers replaced."""

    def __init__(self, facet, **answers):
        self._facet = facet
        vars(self).update(answers)

    def __getattr__(self, name):
        return getattr(self._facet, name)


def _without_tokens(model):
    """As a server shows them: only the markers that it has sent."""
    vocab, known = model.vocab, set(model.whole_ids)
    return {"vocab": replace(vocab, texts=[text if i in known else "" for i, text in enumerate(vocab.texts)])}


def _without_types(model):
    kinds = bytes(kind if kind in WHOLE_KINDS else Kind.NORMAL for kind in model.vocab.kinds)
    return {"vocab": replace(model.vocab, kinds=kinds, scores=None, merges=None), "declared_kinds": kinds}


def _without_template_text(model):
    return {"templates": model.templates and {name: replace(it, value="{##}") for name, it in model.templates.items()}}


_FIELDS = {
    "keys": lambda _: {"ids": {}, "add_bos": None, "add_eos": None},
    "tokens": _without_tokens,
    "types": _without_types,
    "pipeline": lambda _: {"pipeline": Pipeline("unknown")},
    "stops": lambda _: {"stops": None},
    "template text": _without_template_text,
    "files": lambda model: {"artifact": Artifact(model.path, Format.OTHER)},
}
_ANSWERS = {
    "ids": ("tokenizer", {"encoder": _refuse}),
    "decoding": ("tokenizer", {"decoder": _refuse}),
    "prompts": ("chat", {"render": _refuse, "render_conversations": _refuse}),
    "settings": ("network", {"config": lambda: None}),
    "tensors": ("network", {"tensors": tuple, "layout": lambda: None}),
}


def hiding(model, part):
    """The model with one part taken away. All else is answered by the whole model."""
    runtime, (changed, answers) = copy.copy(model.runtime), _ANSWERS.get(part, (None, {}))
    for name in ("tokenizer", "chat", "network"):
        facet = _Answering(getattr(model, name), **(answers if name == changed else {}))
        setattr(runtime, name, lambda _, facet=facet: facet)
    runtime.purpose = lambda _: model.purpose
    fields = _FIELDS[part](model) if part in _FIELDS else {}
    return replace(model, runtime=runtime, hidden={part: NotShown("it is hidden")}, **fields)


def unchanged_copy(subject):
    """A rule may add probes to its comparison, so each trial gets a copy."""
    twin = copy.copy(subject)
    if hasattr(twin, "explained_ids"):
        twin.explained_ids, twin.memo = set(twin.explained_ids), Memo()
    return twin


def _hidden_subject(rule, subject, part):
    if not rule.paired:
        model = hiding(subject, part)
        return model, {MODEL: model}
    comparison = unchanged_copy(subject)
    comparison.candidate, comparison.repaired = hiding(subject.candidate, part), hiding(subject.repaired, part)
    vars(comparison).pop("alignment", None)
    return comparison, {**comparison.sides, CANDIDATE: comparison.repaired}


def _outcome(rule, subject, run):
    try:
        faults = rule.function(subject, run) if rule.takes_run else rule.function(subject)
        return [(fault.severity, str(fault.location), sorted(map(str, fault.subjects))) for fault in faults]
    except Exception as error:
        return type(error)


def undeclared_parts(rule, subject, run):
    """The parts without which the rule behaves differently, and which it does not declare."""
    declared, expected, found = {*rule.reads, *rule.uses}, _outcome(rule, unchanged_copy(subject), run), []
    for part, showing in SHOWN_WITH.items():
        if declared.isdisjoint((part, *showing)):
            hidden, sides = _hidden_subject(rule, subject, part)
            if first_unmet(rule.needs, sides) is None and _outcome(rule, hidden, run) != expected:
                found.append(part)
    return found


def wrong_repair(rule, faults):
    """What the rule's `fix` should be instead, or None."""
    offered = {bool(fault.edits or fault.rewrite) for fault in faults if fault.severity != "note"}
    is_wrong = (rule.fix == "never" and True in offered) or (rule.fix == "always" and False in offered)
    return "sometimes" if is_wrong else None
