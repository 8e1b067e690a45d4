"""Every rule, in the order in which it runs."""

from __future__ import annotations

import difflib
import importlib
import pkgutil
from functools import cache

from tokcheck.compare import rules as topics
from tokcheck.compare.rule import REGISTRY, Rule
from tokcheck.model.errors import UsageError

# Within a stage, rules run in this order and then in the order of their module. Any other module comes after these.
_FIRST_MODULES = (
    "files.container",
    "vocabulary.table_health",
    "vocabulary.merge_health",
    "llama2c.byte_tokens",
    "files.loading",
    "vocabulary.id_ranges",
    "vocabulary.tokens",
    "vocabulary.token_types",
    "vocabulary.merges",
    "special_tokens.roles",
    "special_tokens.stops",
    "transformers.stop_ids",
    "pipeline.splitting",
    "llamacpp.pre_names",
    "pipeline.spaces",
    "pipeline.remainder",
    "pipeline.settings",
    "files.tokenizer_json",
    "pipeline.pipeline_health",
    "transformers.agreement",
    "transformers.saved_forms",
    "transformers.versions",
    "llamacpp.converter",
    "special_tokens.generation",
    "chat.templates",
    "ollama.modelfile",
    "ollama.chat",
    "chat.template_health",
    "chat.markers",
    "chat.turns",
    "architecture.labels",
    "architecture.hyperparameters",
    "architecture.rope",
    "transformers.rope_health",
    "weights.attention",
    "weights.norms",
    "weights.embeddings",
    "weights.differences",
    "weights.lost",
    "weights.values",
    "weights.zeros",
    "architecture.lineage",
    "peft.conversion",
    "peft.fit",
    "peft.rows",
    "llamacpp.carried",
    "transformers.config_fields",
    "llamacpp.gguf_fields",
    "chat.laws",
    "llamacpp.portability",
    "llamacpp.serving",
    "transformers.side_file_mismatches",
    "transformers.config_references",
    "transformers.config_requirements",
    "transformers.config_validity",
    "transformers.clean_up",
    "decoding.decoders",
    "decoding.exceptions",
    "decoding.pairs",
    "decoding.reply_tags",
    "decoding.round_trip",
    "transformers.class_names",
    "transformers.class_settings",
    "llamacpp.log_messages",
    "transformers.missing_json",
    "files.second_tokenizer",
    "outputs.computing",
    "servers.ids",
    "servers.prompts",
    "ports.answers",
    "llamacpp.infill",
    "training.data_ends",
    "training.data_rows",
    "training.data_tokens",
    "vocabulary.reach",
    "vocabulary.spelling_fit",
    "transformers.folder_inventory",
    "llamacpp.gguf_inventory",
)


@cache
def all_rules() -> tuple[Rule, ...]:
    found = [module.name for module in pkgutil.walk_packages(topics.__path__, f"{topics.__name__}.")]
    modules = list(dict.fromkeys([*(f"{topics.__name__}.{name}" for name in _FIRST_MODULES), *found]))
    for name in modules:
        importlib.import_module(name)
    # A module whose import was interrupted has registered some of its rules twice.
    rules = {rule.name: rule for rule in REGISTRY}.values()
    places = {name: place for place, name in enumerate(modules)}
    return tuple(sorted(rules, key=lambda rule: (rule.stage, places.get(rule.function.__module__, len(places)))))


def rule_named(name: str) -> Rule:
    rules = {rule.name: rule for rule in all_rules()}
    if name not in rules:
        close = difflib.get_close_matches(name, rules, 1)
        hint = f"did you mean {close[0]}?" if close else "`tokcheck rules` lists them"
        raise UsageError(f"there is no rule named {name!r}; {hint}")
    return rules[name]
