"""Every rule, in the order in which it runs."""

from __future__ import annotations

import difflib
import importlib
from functools import cache

from tokcheck.compare.rule import REGISTRY, Rule
from tokcheck.model.errors import UsageError

# Within a stage, rules run in this order and then in the order of their module.
_MODULES = (
    "container",
    "table_health",
    "merge_health",
    "llama2c",
    "loading",
    "id_ranges",
    "vocabulary",
    "token_types",
    "merges",
    "special_ids",
    "stops",
    "splitting",
    "pre_names",
    "spaces",
    "pipeline",
    "json_health",
    "pipeline_health",
    "folder_files",
    "folder_forms",
    "folder_values",
    "transformers_versions",
    "converter",
    "generation",
    "templates",
    "chat_format",
    "chat_tokens",
    "chat_turns",
    "ollama",
    "architecture",
    "hyperparameters",
    "rope",
    "rope_health",
    "attention_order",
    "norms",
    "embeddings",
    "weight_values",
    "lineage",
)


@cache
def all_rules() -> tuple[Rule, ...]:
    modules = [importlib.import_module(f"tokcheck.compare.rules.{name}").__name__ for name in _MODULES]
    # A module whose import was interrupted has registered some of its rules twice.
    rules = {rule.name: rule for rule in REGISTRY}.values()
    return tuple(sorted(rules, key=lambda rule: (rule.stage, modules.index(rule.function.__module__))))


def rule_named(name: str) -> Rule:
    rules = {rule.name: rule for rule in all_rules()}
    if name not in rules:
        close = difflib.get_close_matches(name, rules, 1)
        hint = f"did you mean {close[0]}?" if close else "`tokcheck rules` lists them"
        raise UsageError(f"there is no rule named {name!r}; {hint}")
    return rules[name]
