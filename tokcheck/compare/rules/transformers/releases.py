"""Which releases of transformers, vLLM, SGLang and mlx-lm can run a folder."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import groupby
from pathlib import PurePath

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.history import HOSTS, TRANSFORMERS
from tokcheck.knowledge.targets import measured_targets, measured_versions, under_transformers
from tokcheck.model.artifact import Artifact
from tokcheck.model.blob import Folder
from tokcheck.model.display import quote
from tokcheck.model.setting import Location
from tokcheck.model.targets import RUNTIMES, Harm, Target
from tokcheck.readers.folder import CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import model_type_of
from tokcheck.runtimes.transformers.config import classes_of

_MISTRAL_WEIGHTS = re.compile(r"consolidated.*\.safetensors")
_MISTRAL_TOKENIZER = re.compile(r"tekken\.json|tokenizer\.model\.v.*")


def span_of(releases: Collection[str]) -> str:
    """As in "5.0 to 5.5 and 5.11". All the releases of version 5 are just "5"."""
    known = measured_versions("transformers")
    if set(releases) == {it for it in known if it.startswith("5.")}:
        return "5"
    runs = (list(run) for is_in, run in groupby(known, releases.__contains__) if is_in)
    return " and ".join(f"{run[0]} to {run[-1]}" if run[1:] else run[0] for run in runs)


def in_releases(folder: Artifact, releases: Collection[str], restorable: Collection[str] = ()) -> Harm:
    """The harm that the tokenizer's class does in these releases. In the `restorable` ones SGLang undoes it."""

    def harms(target: Target) -> bool | None:
        if target.runtime == "vllm" and HOSTS["vllm"].lacks("runs as written", model_type_of(folder), target) is False:
            return False
        restores = target.runtime == "sglang" and HOSTS["sglang"].lacks("habit", "restores pipeline", target) is False
        return under_transformers(target, lambda it: it in releases and not (restores and it in restorable))

    return Harm(harms)


@rule(Stage.WEIGHTS, reads=["architecture", "files"], effect="loads", needs=[needs.FOLDER, needs.READABLE_CONFIG])
def release_too_old(model: Model) -> Iterator[Fault]:
    """Some releases of transformers, vLLM, SGLang or mlx-lm have no code for the model's network.

    Harm: they refuse the folder. It is a finding only for a release that `--for` names. Otherwise the summary says
    which transformers is needed. A folder with code of its own, or a server that may fall back on transformers' code,
    is a doubt.
    Example: `qwen3_5` in transformers 4.57.
    Fix: update the runtime.
    """
    config = model.artifact.document(CONFIG)
    if not isinstance(config.get("model_type"), str):
        return
    for runtime in model.runtime.programs(model):
        harm = Harm(partial(_lacks_network, runtime, model.artifact), is_quiet=True)
        answers = {it.version: harm.to(it) for it in measured_targets(runtime)}
        if not (lacking := [version for version, answer in answers.items() if answer is not False]):
            continue
        key = "architectures" if runtime in ("vllm", "sglang") and classes_of(model.artifact) else "model_type"
        name = classes_of(model.artifact)[0] if key == "architectures" else config[key]
        enough = next((version for version, answer in answers.items() if answer is False), None)
        yield Fault(
            f"{RUNTIMES[runtime]} up to {lacking[-1]} has no code for {quote(name)}",
            Location(key, CONFIG),
            "note",
            harm=harm,
            help=f"use {RUNTIMES[runtime]} {enough} or newer" if enough else "use another runtime, or a newer release",
            evidence={"runtime": runtime, "fails": [version for version, answer in answers.items() if answer]},
            subjects=[f"network in {runtime}"],
        )


def _lacks_network(runtime: str, folder: Artifact, target: Target) -> bool | None:
    if target.runtime != runtime:
        return False
    config, kind = folder.document(CONFIG), model_type_of(folder)
    if runtime == "mlx-lm":
        lacks = HOSTS[runtime].lacks("architecture", kind, target)
        return None if lacks and config.get("model_file") else lacks
    lacks = under_transformers(target, lambda it: TRANSFORMERS.value("type", kind, it) is None, is_lack=True)
    lacks = None if lacks and config.get("auto_map") else lacks
    if runtime == "transformers":
        return lacks
    if any(HOSTS[runtime].lacks("architecture", name, target) is False for name in classes_of(folder)):
        return False
    is_surely_unknown = all(HOSTS[runtime].lacks("architecture", name, target) for name in classes_of(folder))
    return True if lacks and is_surely_unknown else None


@rule(Stage.CHAT, reads=["files"], effect="renders", needs=[needs.FOLDER, needs.TEMPLATE, needs.CHAT])
def server_replaces_template(model: Model) -> Iterator[Fault]:
    """vLLM or SGLang will use a chat format of its own, and not the folder's template.

    Harm: none for the models that the format was written for, though tokcheck has then not seen the prompts. But SGLang
    also goes by words in the path, and gives another model's format to a folder that happens to have one. It is a
    finding only under `--for`.
    Example: a Qwen fine-tune in a folder named `unlimited-chat` gets the format of an OCR model.
    Fix: rename the folder, or pass `--chat-template`.
    """
    folder = model.artifact
    files = folder.source.files if isinstance(folder.source, Folder) else ()
    if all(any(map(pattern.fullmatch, files)) for pattern in (_MISTRAL_WEIGHTS, _MISTRAL_TOKENIZER)):
        yield _own_format("vllm", "Mistral's files", Harm(lambda it: None if it.runtime == "vllm" else False))
    for runtime, names in (("vllm", classes_of(folder)), ("sglang", [model_type_of(folder)])):
        if name := next((it for it in names if it in HOSTS[runtime].names("own format")), None):
            yield _own_format(runtime, quote(name), _doubt_where(runtime, "own format", name))
    if model_type_of(folder) not in HOSTS["sglang"].names("own format"):
        for pattern in HOSTS["sglang"].names("format by path"):
            if found := re.search(pattern, "/".join(PurePath(model.path).parts[-2:]), re.IGNORECASE):
                yield Fault(
                    f"SGLang will use a chat format of its own, since the path holds {quote(found[0])}",
                    "path",
                    "note",
                    harm=_doubt_where("sglang", "format by path", pattern)._replace(severity="warning"),
                    help="unless the model is of that family, rename the folder, or pass `--chat-template`",
                    subjects=["format by path"],
                )
                return


def _doubt_where(runtime: str, kind: str, name: str) -> Harm:
    """The server's own format is not rendered, so it is neither known to work nor to fail."""

    def harms(target: Target) -> bool | None:
        return None if target.runtime == runtime and not HOSTS[runtime].lacks(kind, name, target) else False

    return Harm(harms, is_quiet=True)


def _own_format(runtime: str, cause: str, harm: Harm) -> Fault:
    return Fault(
        f"{RUNTIMES[runtime]} has a chat format of its own for {cause}, which tokcheck does not render",
        Location("model_type", CONFIG),
        "note",
        harm=harm._replace(severity="note", is_quiet=True),
        help="`tokcheck compare FOLDER URL` asks the running server",
        subjects=[f"format in {runtime}"],
    )
