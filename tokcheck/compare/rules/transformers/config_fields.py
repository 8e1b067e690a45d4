"""Accounts for every key of two config.json files: it has a rule of its own, is harmless, is read, or is unknown."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import ABSENT, FieldDifference, field_differences
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.architecture.field_faults import are_other_models, read_fault, unread_fault
from tokcheck.compare.rules.architecture.settings import are_equal, modelled_keys
from tokcheck.knowledge.field_policies import CONFIG_KEYS_ALWAYS_READ, NETWORK_CONFIG
from tokcheck.knowledge.networks import ConfigClass, config_class
from tokcheck.model.setting import Location
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.transformers.config import LEGACY, NESTED, declared_size
from tokcheck.runtimes.transformers.effective_config import COMMON_DEFAULTS, OLD_ROPE_KEYS, effective_config

_ALWAYS_READ = {*CONFIG_KEYS_ALWAYS_READ, NESTED, *COMMON_DEFAULTS}


@rule(Stage.WEIGHTS, reads=["settings"], effect="computes", fix="sometimes", needs=[needs.FOLDER, needs.SETTINGS])
def config_field_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A key of config.json differs from the reference's, and no other rule covers it.

    Harm: if the model's class reads the key, the network may compute something else or not load, which is a warning.
    A key that transformers does not read is a note, since other programs may. An absent key counts as its default.
    Names, versions, quantization and settings for training are ignored.
    Example: `hidden_act` changed from `gelu_pytorch_tanh` to `gelu`, or `logits_scaling` deleted.
    Fix: copy the reference's value (unsafe: the change may be meant).
    """
    stated = [model.artifact.document(CONFIG) for model in (comparison.reference, comparison.repaired)]
    if stated[0] == stated[1] or are_other_models(comparison):
        return
    expected, found = map(effective_config, stated)
    modelled = modelled_keys(comparison)
    if _is_renamed(expected, found):
        # Mistral's class is Llama's with other defaults, so only the settings that both have can differ.
        shared = (expected.keys() & found.keys() | {"sliding_window"}) - {"model_type", "architectures"}
        expected, found = (
            {key: it for key, it in side.items() if key in shared} | {"model_type": "mistral"}
            for side in (expected, found)
        )
    if expected.get("model_type") != found.get("model_type"):
        # Each class has its own defaults, so the rest would only repeat this.
        differences = [FieldDifference(("model_type",), *(it.get("model_type", ABSENT) for it in stated))]
    else:
        differences = [it for it in field_differences(expected, found) if not _is_harmless(it, found, comparison)]
    read: list[FieldDifference] = []
    unread: list[FieldDifference] = []
    for difference in differences:
        written = _as_written(difference, stated)
        if modelled.isdisjoint((difference.key, written.key)):
            (read if _is_read(difference, found) else unread).append(written)
    if read:
        yield read_fault(comparison, read, CONFIG)
    if unread:
        yield unread_fault(unread, Location(unread[0].key, CONFIG), "transformers")


def _is_renamed(*configs: Mapping[str, Any]) -> bool:
    return {str(config.get("model_type")) for config in configs} == {"llama", "mistral"}


def _owner(path: tuple[str | int, ...], config: Mapping[str, Any]) -> tuple[ConfigClass | None, str]:
    """The class of the innermost config on this path, and the key of it that the path goes through."""
    kind = config_class(config.get("model_type"))
    for step in map(str, path[:-1]):
        inner, usual = config.get(step), kind.nested.get(step) if kind else None
        if not isinstance(inner, Mapping) or not (usual is not None or "model_type" in inner):
            return kind, step
        config, kind = inner, config_class(inner.get("model_type") or usual)
    return kind, str(path[-1])


def _is_harmless(difference: FieldDifference, config: Mapping[str, Any], comparison: Comparison) -> bool:
    kind, key = _owner(difference.path, config)
    sides = [value for value in (difference.expected, difference.found) if value is not ABSENT]
    if NETWORK_CONFIG.ignores(key) and not (key == "top_k" and kind and key in kind.defaults):
        return True
    if len(sides) == 2:
        # Other rules hold the vocabulary's size to the tokens and the embedding.
        return are_equal(*sides) or (key == "vocab_size" and _states_size(comparison))
    if NETWORK_CONFIG.defaults.get(key, ABSENT) == sides[0] or (key == "model_type" and kind):
        return True
    if key == "tie_word_embeddings" and sides[0] is True:
        return True  # the default of transformers 4, in a class that has none in version 5
    # Saving a config writes out what the class had computed.
    is_computed = key in ("architectures", *kind.derived, *kind.nested) and key != NESTED if kind else False
    return is_computed and difference.expected is ABSENT


def _states_size(comparison: Comparison) -> bool:
    return all(declared_size(model.artifact) for model in comparison.sides.values())


def _is_read(difference: FieldDifference, config: Mapping[str, Any]) -> bool:
    kind, key = _owner(difference.path, config)
    if kind is None or "auto_map" in config:
        return True  # the model's own code may read any key
    # Code that reads an undeclared flag takes it for false when it is absent.
    is_set = any(value is not ABSENT and value is not False for value in (difference.expected, difference.found))
    return key in _ALWAYS_READ or key in kind.defaults or key in kind.nested or (key in kind.also_read and is_set)


def _as_written(difference: FieldDifference, stated: list[Mapping[str, Any]]) -> FieldDifference:
    """Names a rope setting or an aliased key as the files spell it, so that the user can find it."""
    path = difference.path
    for written in field_differences(stated[0], stated[1]):
        last = str(written.path[-1])
        if NESTED in path and (LEGACY in written.path or last in OLD_ROPE_KEYS):
            meant = OLD_ROPE_KEYS[last][0] if last in OLD_ROPE_KEYS else "rope_type" if last == "type" else last
            if meant in (path[-1], LEGACY):
                return difference._replace(path=written.path) if meant != LEGACY else written
        elif (
            written.path[:-1] == path[:-1]
            and (kind := _owner(path, stated[1])[0])
            and kind.aliases.get(last) == path[-1]
        ):
            return difference._replace(path=written.path)
    return difference
