"""The cache that huggingface_hub shares with other programs."""

from __future__ import annotations

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub.utils
from huggingface_hub import constants

from tokcheck.model.errors import ReadError
from tokcheck.sources.hub.client import explaining
from tokcheck.sources.hub.names import Remote

COMMIT = re.compile(r"[0-9a-f]{40}")
NOT_CACHED = "not in the Hub cache, and HF_HUB_OFFLINE is set"


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


def snapshot(remote: Remote, commit: str) -> Path:
    return _storage(remote) / "snapshots" / commit


def cached_listing(remote: Remote) -> tuple[str, list[str]]:
    """The commit, and those of its files that are there."""
    commit = remote.revision
    with suppress(OSError, ValueError):
        commit = (_storage(remote) / "refs" / remote.revision).read_text().strip()
    folder = snapshot(remote, commit)
    if not COMMIT.fullmatch(commit) or not folder.is_dir():
        raise ReadError(str(remote), NOT_CACHED)
    return commit, [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def download(remote: Remote, commit: str) -> str:
    with explaining(str(remote)), quietly():
        return str(huggingface_hub.hf_hub_download(remote.repo, remote.path, revision=commit, library_name="tokcheck"))


def remember_revision(remote: Remote, commit: str) -> None:
    """The client does so only when it is asked for a branch, and offline mode needs it."""
    reference = _storage(remote) / "refs" / remote.revision
    with suppress(OSError):  # the cache may be read-only
        if remote.revision != commit and not (reference.exists() and reference.read_bytes() == commit.encode()):
            reference.parent.mkdir(parents=True, exist_ok=True)
            partial = _storage(remote) / f".ref-{os.getpid()}"
            partial.write_text(commit)
            partial.replace(reference)


@contextmanager
def quietly() -> Iterator[None]:
    """The host program gets its own settings back."""
    utils: Any = huggingface_hub.utils
    logger = logging.getLogger("huggingface_hub")
    groups = [name for name in ("http_get", "xet_get") if not utils.are_progress_bars_disabled(f"{logger.name}.{name}")]
    level = logger.level
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logger.setLevel(logging.CRITICAL)
        for name in groups:
            utils.disable_progress_bars(f"{logger.name}.{name}")
        try:
            yield
        finally:
            logger.setLevel(level)
            for name in groups:
                utils.enable_progress_bars(f"{logger.name}.{name}")


def _storage(remote: Remote) -> Path:
    return Path(constants.HF_HUB_CACHE).expanduser() / f"models--{remote.repo.replace('/', '--')}"
