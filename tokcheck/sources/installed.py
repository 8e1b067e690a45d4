"""Where Ollama, LM Studio, llama.cpp and the Hub's client keep models on each system, and what such a path tells."""

from __future__ import annotations

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from tokcheck.sources import ollama_store
from tokcheck.sources.hub.names import repository_in

_HUB_FOLDER = re.compile(r"models--(.+?)--(.+)")
_LM_STUDIO_HOMES = (".lmstudio", ".cache/lm-studio")


def installed_folders() -> list[Path]:
    """All the places, whether or not they exist."""
    return list(dict.fromkeys([*ollama_store.roots(), *_lm_studio_folders(), _llama_cpp_cache(), hub_cache()]))


def hub_cache() -> Path:
    """As `huggingface_hub` finds it, which a run on local files does not import."""
    home = _from_environment("HF_HOME") or _unix_cache() / "huggingface"
    return _from_environment("HF_HUB_CACHE") or _from_environment("HUGGINGFACE_HUB_CACHE") or home / "hub"


def cached_repositories() -> list[str]:
    with suppress(OSError):
        return list(filter(None, map(_repository_of_folder, sorted(os.listdir(hub_cache())))))
    return []


def repository_shown_by(name: str) -> str | None:
    """The repository from which a model was downloaded, as its path or its name in Ollama says."""
    if name.startswith(ollama_store.PREFIX):
        address = name.removeprefix(ollama_store.PREFIX).partition(":")[0]
        return repository_in(address) if address.count("/") == 2 else None
    path = Path(os.path.abspath(name))
    if found := next(filter(None, map(_repository_of_folder, reversed(path.parts))), None):
        return found
    if "manifests" in path.parts[-5:-4]:
        return repository_in("/".join(path.parts[-4:-1]))
    for folder in _lm_studio_folders():
        if path.is_relative_to(folder):
            return repository_in("/".join(path.relative_to(folder).parts[:2]))
    if ".lmstudio" in path.parts[:-3]:
        start = path.parts.index(".lmstudio") + 2
        return repository_in("/".join(path.parts[start : start + 2]))
    # Before it shared the Hub's cache, llama.cpp named a download ORG_REPO_FILE.
    is_old_download = path.parent == _llama_cpp_cache() and path.name.count("_") > 1
    return repository_in("/".join(path.name.split("_")[:2])) if is_old_download else None


def _repository_of_folder(name: str) -> str | None:
    found = _HUB_FOLDER.fullmatch(name)
    return found and repository_in(f"{found[1]}/{found[2]}")


def _lm_studio_folders() -> list[Path]:
    """Its home can be moved, and its folder of models can be set apart from that."""
    homes = [_home() / name for name in _LM_STUDIO_HOMES]
    with suppress(OSError, ValueError):
        homes.append(Path((_home() / ".lmstudio-home-pointer").read_text("utf-8-sig").strip()))
    folders = [home / "models" for home in homes]
    for home in homes:
        with suppress(OSError, ValueError, KeyError, TypeError):
            folders.append(Path(json.loads((home / "settings.json").read_bytes())["downloadsFolder"]))
    return [folder for folder in folders if folder.is_absolute()]


def _llama_cpp_cache() -> Path:
    if sys.platform == "win32":
        caches = _from_environment("LOCALAPPDATA") or _home() / "AppData/Local"
    elif sys.platform == "darwin":
        caches = _home() / "Library/Caches"
    else:
        caches = _unix_cache()
    return _from_environment("LLAMA_CACHE") or caches / "llama.cpp"


def _unix_cache() -> Path:
    return _from_environment("XDG_CACHE_HOME") or _home() / ".cache"


def _home() -> Path:
    return Path(os.path.expanduser("~"))


def _from_environment(name: str) -> Path | None:
    return Path(os.path.expanduser(value)) if (value := os.environ.get(name)) else None
