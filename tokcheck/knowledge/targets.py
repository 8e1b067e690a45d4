"""The runtimes and versions that `--for` can name, and how each rests on the ones that were measured."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from tokcheck.knowledge import pins
from tokcheck.knowledge.history import HOSTS, LLAMA_CPP, TRANSFORMERS, order_of, witnesses
from tokcheck.model.display import quote
from tokcheck.model.errors import UsageError
from tokcheck.model.targets import RUNTIMES, Harm, Order, Target, agreed

_BUILD = re.compile(r"b?([0-9]{1,6})(?:-[0-9a-f]+)?")
_RELEASE = re.compile(r"v?([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?:[.-]?(?:a|b|rc|post|dev)[0-9]+)*(?:\+[\w.]+)?")
_BINDING = "llama-cpp-python"
_PATCHES = {
    "transformers": pins.TRANSFORMERS_HISTORY,
    "vllm": pins.VLLM_HISTORY,
    "mlx-lm": pins.MLX_LM_HISTORY,
    "ollama": pins.OLLAMA_HISTORY,
}
_OLLAMA_VERSIONS = pins.OLLAMA_HISTORY.split()


def measured_versions(runtime: str) -> Sequence[str]:
    if runtime in HOSTS:
        return HOSTS[runtime].measured("architecture")
    if runtime == "ollama":
        return _OLLAMA_VERSIONS
    return LLAMA_CPP.measured("architecture") if runtime == "llama.cpp" else TRANSFORMERS.measured("type")


@cache
def measured_targets(runtime: str) -> Sequence[Target]:
    return [Target(runtime, version, order_of(version), order_of(version)) for version in measured_versions(runtime)]


def target_at(runtime: str, version: str) -> Target | None:
    """None if that is no version. One that leaves out its last numbers stands for the newest that starts so."""
    if runtime == "llama.cpp" and (build := _BUILD.fullmatch(version)):
        return Target(runtime, f"b{int(build[1])}", order_of(build[1]), order_of(build[1]))
    if not (release := _RELEASE.fullmatch(version)):
        return None
    if runtime == "llama.cpp":
        return Target(runtime, release[1], *_builds_of_binding(order_of(release[1]))) if "." in release[1] else None
    known = measured_targets(runtime)
    order = order_of(release[1])
    if len(order) > len(known[0].earliest):
        return _patch_release(runtime, order)
    alike = [it for it in known if it.earliest[: len(order)] == order]
    return alike[-1] if alike else Target(runtime, release[1], order, order)


def _patch_release(runtime: str, order: Order) -> Target:
    """One patch of each minor release was measured. Another lies between that and the neighbouring release."""
    known, version = measured_targets(runtime), ".".join(map(str, order))
    place = next((place for place, it in enumerate(known) if it.earliest == order[:2]), None)
    if place is None:
        return Target(runtime, version, order[:2], order[:2])
    measured = order_of(_PATCHES[runtime].split()[place])
    if order == measured or len(measured) < len(order):
        return known[place]
    first, last = (max(place - 1, 0), place) if order < measured else (place, min(place + 1, len(known) - 1))
    return Target(runtime, version, known[first].earliest, known[last].latest)


def running_version(runtime: str, version: str) -> Target | None:
    """What a program says of itself. One that was built outside its repository says build 0 or 1, or version 0.0.0."""
    target = target_at(runtime, version)
    return target if target and target.latest not in ((0,), (1,), (0, 0), (0, 1), (0, 0, 0)) else None


def _builds_of_binding(version: Order) -> tuple[Order, Order]:
    """The first and the last build that a llama-cpp-python may hold."""
    pairs = (pair.split(":") for pair in pins.LLAMA_CPP_HISTORY.split())
    builds = {order_of(release): int(build) for release, build in pairs}
    before = [build for release, build in builds.items() if release[: len(version)] <= version]
    after = [build for release, build in builds.items() if release[: len(version)] >= version]
    if not before or not after:
        outside = (before[-1] + 1 if before else after[0] - 1,)
        return outside, outside
    return (before[-1],), (max(after[0], before[-1]),)


def parse_targets(names: str | Iterable[str]) -> tuple[Target, ...]:
    """Each item is NAME or NAME@VERSION, or a comma-separated list of them."""
    items = [names] if isinstance(names, str) else names
    return tuple(dict.fromkeys(_parse(name.strip()) for item in items for name in item.split(",")))


def _parse(text: str) -> Target:
    name, has_version, version = text.lower().partition("@")
    runtime = "llama.cpp" if name == _BINDING else name
    if runtime not in RUNTIMES:
        raise UsageError(f"there is no runtime named {quote(name)}; choose from {', '.join(RUNTIMES)}")
    known = measured_targets(runtime)
    if not has_version:
        return known[-1]._replace(is_default=True)
    if target := target_at(runtime, version):
        return target
    binding = f", or a version of {_BINDING} such as {pins.LLAMA_CPP_PYTHON}" if runtime == "llama.cpp" else ""
    raise UsageError(
        f"{quote(version)} is not a version of {RUNTIMES[runtime]}; give one such as "
        f"{runtime}@{known[-1].version}{binding}. tokcheck knows {known[0].version} to {known[-1].version}"
    )


def why_unmeasured(target: Target) -> str:
    """Empty for a version that was measured."""
    versions, is_outside = witnesses(measured_versions(target.runtime), target)
    if is_outside:
        side = "old" if target.latest < order_of(versions[0]) else "new"
        return f"it is {side}er than {versions[0]}, the {side}est that tokcheck has measured"
    if len(versions) > 1:
        before, after = (_in_full(target, it) for it in (versions[0], versions[-1]))
        return f"it was not measured, and lies between {before} and {after}"
    return ""


def _in_full(target: Target, version: str) -> str:
    patches = _PATCHES.get(target.runtime, "").split()
    return next((it for it in patches if it.startswith(f"{version}.")), version)


def is_outside_history(target: Target) -> bool:
    return witnesses(measured_versions(target.runtime), target)[1]


def allowed_transformers(runtime: str, version: str) -> Sequence[str]:
    releases: list[str] = HOSTS[runtime].value("needs", "transformers", version)
    return releases


def current_transformers() -> set[str]:
    """The releases that the newest vLLM or SGLang can be installed with."""
    return {it for name in ("vllm", "sglang") for it in allowed_transformers(name, measured_versions(name)[-1])}


def under_transformers(target: Target, test: Callable[[str], bool | None], is_lack: bool = False) -> bool | None:
    """What `test` says of every release of transformers that the target may run on, if they agree."""
    if target.runtime == "transformers":
        return TRANSFORMERS.harms("type", target, test, is_lack)
    if target.runtime not in HOSTS:
        return False
    return HOSTS[target.runtime].harms(
        "needs", target, lambda version: agreed(map(test, allowed_transformers(target.runtime, version))), is_lack
    )


def in_majors(majors: Iterable[int | str]) -> Harm:
    """Every release of these major versions of transformers, and the programs that run on them."""
    numbers = set(map(int, majors))
    return Harm(lambda target: under_transformers(target, lambda it: order_of(it)[0] in numbers, is_lack=True))


def in_builds(test: Callable[[Target], bool | None]) -> Callable[[Target], bool | None]:
    """Asks `test` about llama.cpp. Ollama does not say which build it holds, and also has an engine of its own."""

    def harms(target: Target) -> bool | None:
        if target.runtime != "ollama":
            return target.runtime == "llama.cpp" and test(target)
        builds = (it for it in measured_targets("llama.cpp") if it.earliest >= order_of(pins.OLDEST_BUILD_IN_OLLAMA))
        return False if agreed(map(test, builds)) is False else None

    return harms


def has_old_engine(target: Target) -> bool | None:
    """Whether it is an Ollama that never runs a GGUF's own template."""
    if target.runtime != "ollama":
        return False
    return agreed(order_of(it) < order_of(pins.OLLAMA_NEW_ENGINE) for it in witnesses(_OLLAMA_VERSIONS, target)[0])
