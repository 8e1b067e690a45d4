"""`show` and `rules`, which give what the commands of those names print as JSON."""

from __future__ import annotations

from typing import Any

from tokcheck.api import showing
from tokcheck.api.boundary import public
from tokcheck.api.inputs import open_model
from tokcheck.model.errors import UsageError
from tokcheck.model.run import Run


@public
def show(
    source: object,
    *,
    token: str | None = None,
    chat: str | None = None,
    template: str | None = None,
    model: str | None = None,
) -> dict[str, Any]:
    """A model's effective settings, or else one token's variants, a rendered chat or a template's text.

    `chat` and `template` take a name, or "" for the usual one.

    >>> tokcheck.show("fixtures/bpe.gguf", token="636")["tokens"][0]["text"]
    '<|im_end|>'
    """
    if sum(view is not None for view in (token, chat, template)) > 1:
        raise UsageError("give only one of token, chat and template")
    opened = open_model(source, Run(model=model))
    if chat is not None:
        return showing.chat(opened, chat)
    if template is not None:
        return showing.template(opened, template)
    if token is not None:
        return {"path": opened.path, "tokens": showing.token_variants(opened, token)}
    return showing.overview(opened)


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
