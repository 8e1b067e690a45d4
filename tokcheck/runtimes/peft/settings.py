"""Holds adapter_config.json to what PEFT needs of it, and to the tensors that were saved beside it."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tokcheck.model.artifact import Adapter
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
    right: Any = None  # the value to write instead, if one is known
    is_sure: bool = True


def wrong_settings(config: Mapping[str, Any], weights: AdapterWeights | None) -> Iterator[WrongSetting]:
    """Only LoRA's settings are known. `weights` is None if the tensors cannot be read."""
    ranks = _saved_ranks(weights) if weights else {}
    if "peft_type" not in config:
        advice = 'add `"peft_type": "LORA"`' if ranks else 'add the method that was trained, such as `"LORA"`'
        yield WrongSetting("peft_type", "it has no `peft_type`", advice, right="LORA" if ranks else None)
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
            cause, right = f"`{key}` is {written}, and not {kind}", _number_in(config[key])
            advice = f"write it as {kind}, without quotes"
            yield WrongSetting(key, cause, advice, right=right if isinstance(right, types) else None)


def _number_in(value: Any) -> int | float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return int(number) if number.is_integer() else number if math.isfinite(number) else None


def _for_module(config: Mapping[str, Any], module: str, key: str, key_of_patterns: str) -> tuple[str, Any]:
    """The key that gives this module its rank or alpha, and the value. Both are 8 by default."""
    exceptions = config.get(key_of_patterns)
    for pattern, value in exceptions.items() if isinstance(exceptions, Mapping) else ():
        if _matches(rf"(.*\.)?({pattern})", module):
            return key_of_patterns, value
    return key, config.get(key, _DEFAULT_RANK)


def rank_of(adapter: Adapter, module: str) -> int | None:
    rank = _for_module(adapter.config, module, "r", "rank_pattern")[1]
    return rank if type(rank) is int and rank > 0 else None


def scale_of(adapter: Adapter, module: str) -> float | None:
    """What the product of a module's two factors is multiplied by. None if the config does not say."""
    config = adapter.config
    if adapter.is_mlx:
        scale = config["lora_parameters"].get("scale") if isinstance(config.get("lora_parameters"), Mapping) else None
        return float(scale) if isinstance(scale, int | float) else None
    rank, alpha = rank_of(adapter, module), _for_module(config, module, "lora_alpha", "alpha_pattern")[1]
    if config.get("peft_type", "LORA") != "LORA" or not rank or not isinstance(alpha, int | float):
        return None
    return float(alpha / (rank**0.5 if config.get("use_rslora") else rank))


def changes_its_base(config: Mapping[str, Any]) -> bool:
    """These ways to start a LoRA take a part out of the base's matrices, each time that PEFT loads it."""
    return str(config.get("init_lora_weights")).lower().startswith(("pissa", "olora", "corda", "loftq"))


def _wrong_rank(config: Mapping[str, Any], ranks: Mapping[str, int]) -> Iterator[WrongSetting]:
    for module, saved in ranks.items():
        key, stated = _for_module(config, module, "r", "rank_pattern")
        if stated != saved:
            cause = f"`{key}` gives the rank {quote(json.dumps(stated))}, and {quote(module)} has the rank {saved}"
            right: Any = saved if set(ranks.values()) == {saved} else None
            if key == "rank_pattern":
                right = {name: rank for name, rank in ranks.items() if rank != config.get("r", _DEFAULT_RANK)}
            advice = f"make `{key}` give {saved}, or restore the config that the trainer saved"
            yield WrongSetting(key, cause, advice, right=right, is_sure=False)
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
    right = sorted({module.rpartition(".")[2] for module in modules})
    is_misspelled = isinstance(targets, str) and sorted(re.findall(r"\w+", targets)) == right
    advice = f"set it to {quote(json.dumps(right), 200)}"
    yield WrongSetting("target_modules", cause, advice, missed == modules, right, is_misspelled)


def _matches(pattern: str, module: str) -> bool:
    import regex

    try:
        return regex.fullmatch(pattern, module, timeout=_SECONDS_A_MATCH) is not None
    except regex.error:
        return False
    except (TimeoutError, RecursionError) as error:
        raise UnsupportedError(f"the pattern {quote(pattern)} takes too long to match") from error
