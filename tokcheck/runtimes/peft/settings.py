"""Holds adapter_config.json to what PEFT needs of it, and to the tensors that were saved beside it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.model.display import listing, quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.peft.weights import IN_MIXTURE, AdapterWeights, factors, listed, table_of

_DEFAULT_RANK = 8
_EVERY_LINEAR_MODULE = "all-linear"
# The patterns come from a model's file, and one could take for ever to match.
_SECONDS_A_MATCH = 0.2


class WrongSetting(NamedTuple):
    key: str
    cause: str
    help: str
    prevents_loading: bool = True


def wrong_settings(config: Mapping[str, Any], weights: AdapterWeights | None) -> Iterator[WrongSetting]:
    """Only LoRA's settings are known. `weights` is None if the tensors cannot be read."""
    ranks = _saved_ranks(weights) if weights else {}
    if "peft_type" not in config:
        advice = 'add `"peft_type": "LORA"`' if ranks else 'add the method that was trained, such as `"LORA"`'
        yield WrongSetting("peft_type", "it has no `peft_type`", advice)
    if config.get("peft_type", "LORA") != "LORA":
        return
    mistyped = list(_mistyped_numbers(config))
    yield from mistyped
    if ranks and not mistyped:
        yield from _wrong_rank(config, ranks)
    if ranks:
        yield from _wrong_targets(config, list(ranks))


def _saved_ranks(weights: AdapterWeights) -> dict[str, int]:
    """By module. PEFT fuses a mixture's tensors as it loads them, which changes their names and ranks."""
    ranks = {}
    for module, parts in weights.modules.items():
        first, second = factors(parts)
        if first and second and first.shape and not IN_MIXTURE.search(module):
            ranks[module] = first.shape[0]
    return ranks


def _mistyped_numbers(config: Mapping[str, Any]) -> Iterator[WrongSetting]:
    for key, types in (("r", (int,)), ("lora_alpha", (int, float)), ("lora_dropout", (int, float))):
        if key in config and not isinstance(config[key], types):
            kind = "a whole number" if key == "r" else "a number"
            written = quote(json.dumps(config[key]))
            yield WrongSetting(key, f"`{key}` is {written}, and not {kind}", f"write it as {kind}, without quotes")


def _wrong_rank(config: Mapping[str, Any], ranks: Mapping[str, int]) -> Iterator[WrongSetting]:
    by_pattern = config.get("rank_pattern")
    exceptions = by_pattern if isinstance(by_pattern, Mapping) else {}
    for module, saved in ranks.items():
        pattern = next((it for it in exceptions if _matches(rf"(.*\.)?({it})", module)), None)
        key, stated = ("rank_pattern", exceptions[pattern]) if pattern else ("r", config.get("r", _DEFAULT_RANK))
        if stated != saved:
            cause = f"`{key}` gives the rank {quote(json.dumps(stated))}, and {quote(module)} has the rank {saved}"
            yield WrongSetting(key, cause, f"set `{key}` to {saved}, or restore the config that the trainer saved")
            return


def _wrong_targets(config: Mapping[str, Any], modules: list[str]) -> Iterator[WrongSetting]:
    targets = config.get("target_modules")
    if not targets or config.get("target_parameters") or str(targets).lower() == _EVERY_LINEAR_MODULE:
        return
    # PEFT may add the twin of a tied embedding to the targets by itself.
    modules = [module for module in modules if not table_of(module)]
    if isinstance(targets, str):
        missed = [module for module in modules if not _matches(targets, module)]
    else:
        names = listed(config, "target_modules", str)
        missed = [module for module in modules if not any(f".{module}".endswith(f".{name}") for name in names)]
    if not missed:
        return
    cause = f"`target_modules` leaves out {listing(map(quote, missed), 1)}, for which there are tensors"
    if isinstance(targets, str):
        cause += "; a single string is a pattern for a module's whole name"
    right = json.dumps(sorted({module.rpartition(".")[2] for module in modules}))
    yield WrongSetting("target_modules", cause, f"set it to {quote(right, 200)}", missed == modules)


def _matches(pattern: str, module: str) -> bool:
    import regex

    try:
        return regex.fullmatch(pattern, module, timeout=_SECONDS_A_MATCH) is not None
    except regex.error:
        return False
    except (TimeoutError, RecursionError) as error:
        raise UnsupportedError(f"the pattern {quote(pattern)} takes too long to match") from error
