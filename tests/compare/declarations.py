"""Holds each rule to what it declares, whenever a test makes it fire."""

import ast
import copy
import inspect
from dataclasses import replace
from typing import ClassVar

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
    runtime.purpose = lambda _: model.stated_purpose
    fields = _FIELDS[part](model) if part in _FIELDS else {}
    return replace(model, runtime=runtime, hidden={**model.hidden, part: NotShown("it is hidden")}, **fields)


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
    offered = {bool(fault.edits or fault.rewrite or fault.promised_fix) for fault in faults if fault.severity != "note"}
    is_wrong = (rule.fix == "never" and True in offered) or (rule.fix == "always" and False in offered)
    return "sometimes" if is_wrong else None


def can_repair(function, seen=None):
    """Whether the function, or one that it uses among the rules, gives a fault edits or a rewrite."""
    seen, function = set() if seen is None else seen, inspect.unwrap(function)
    seen.add(function)
    nodes = list(ast.walk(ast.parse(inspect.getsource(function))))
    used = [function.__globals__.get(node.id) for node in nodes if isinstance(node, ast.Name)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    used += [getattr(module, name, None) for module in filter(inspect.ismodule, used) for name in attributes]
    helpers = (inspect.unwrap(it) for it in used if inspect.isfunction(it))
    return any(isinstance(node, ast.keyword) and node.arg in ("edits", "rewrite") for node in nodes) or any(
        can_repair(it, seen) for it in helpers if it not in seen and it.__module__.startswith("tokcheck.compare.rules")
    )


class Audit:
    """Stands between the gate and the rules. Hiding parts is slow, so it is done the first time that a rule fires."""

    tried: ClassVar[set[str]] = set()

    def __init__(self, run_rule, hides_parts):
        self._run_rule, self._hides_parts, self.complaints = run_rule, hides_parts, []

    def faults(self, rule, subject, run):
        is_untried = self._hides_parts and rule.name not in self.tried and not rule.on_request
        before, found = unchanged_copy(subject) if is_untried else None, []
        for fault in self._run_rule(rule, subject, run):
            found.append(fault)
            yield fault
        models = list(subject.sides.values()) if rule.paired else [subject]
        if not found or not all(map(_is_whole, models)):
            return
        if better := wrong_repair(rule, found):
            self.complaints.append(f"{rule.name} declares fix={rule.fix!r}, and should declare {better!r}")
        if is_untried:
            self.tried.add(rule.name)
            if parts := undeclared_parts(rule, before, run):
                self.complaints.append(f"{rule.name} looks at {parts}: add them to its `reads`, or to its `uses`")


def _is_whole(model):
    return set(model.hidden) <= {"tensor list"} and not model.traits.is_live and len(model.vocab) < 2000
