"""`show` and `rules`, which give what the commands of those names print as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tokcheck.api import showing
from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.knowledge.targets import parse_targets
from tokcheck.model.errors import UsageError
from tokcheck.model.report import RunsOn
from tokcheck.model.run import Run
from tokcheck.model.targets import Target
from tokcheck.runtimes.runtime import Model


@public
def show(
    source: object,
    *,
    token: str | None = None,
    chat: str | None = None,
    template: str | None = None,
    model: str | None = None,
    targets: str | Iterable[str] = (),
) -> dict[str, Any]:
    """A model's effective settings, or else one token's variants, a rendered chat or a template's text.

    `chat` and `template` take a name, or "" for the usual one. With one of `targets`, the stops, templates and
    chats are that program's.

    >>> tokcheck.show("fixtures/bpe.gguf", token="636")["tokens"][0]["text"]
    '<|im_end|>'
    """
    if sum(view is not None for view in (token, chat, template)) > 1:
        raise UsageError("give only one of token, chat and template")
    loaded = open_model(source, Run(model=model))
    opened = _as_seen_by(loaded, parse_targets(targets))
    if chat is not None:
        return showing.chat(opened, chat)
    if template is not None:
        return showing.template(opened, template)
    if token is not None:
        return {"path": opened.path, "tokens": showing.token_variants(opened, token)}
    return showing.overview(opened) | {"runs_on": _runs_on(loaded)}


def _as_seen_by(model: Model, targets: Sequence[Target]) -> Model:
    if len({target.runtime for target in targets}) > 1:
        raise UsageError("show takes one runtime at a time")
    view = model.runtime.views(model).get(targets[0].runtime) if targets else None
    return view.model if view else model


def _runs_on(model: Model) -> RunsOn:
    """A server is not asked all that a check would ask it."""
    from tokcheck.api.checker import Checker  # the other views do not need the rules
    from tokcheck.api.selection import Selection

    checked = () if model.traits.is_live else Checker(Selection.of(), Run(every_release=True)).report(model).checked
    return checked[0].runs_on if checked else {}


@public
def rules(name: str | None = None) -> list[dict[str, Any]]:
    """Describes every rule, or the one of this name.

    >>> sorted({rule["fix"] for rule in tokcheck.rules()})
    ['always', 'never', 'sometimes']
    """
    from tokcheck.compare.catalog import all_rules, rule_named  # slow to import, and `show` does not need it

    return [
        {
            "name": rule.name,
            "stage": rule.stage.name.lower(),
            "needs_reference": rule.paired,
            "fix": rule.fix,
            "description": rule.description,
        }
        for rule in ([rule_named(name)] if name else all_rules())
    ]
