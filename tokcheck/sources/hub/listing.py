"""Asks the Hub which commit a revision is, and which files it has."""

from __future__ import annotations

import json
from dataclasses import dataclass
from urllib.parse import quote

from huggingface_hub import constants

from tokcheck.model import limits
from tokcheck.model.blob import MODEL_CARD, FetchError
from tokcheck.sources.hub import cache as hub_cache
from tokcheck.sources.hub.client import NO_REPOSITORY, request
from tokcheck.sources.hub.names import MAIN, Remote, stays_inside

INDEX_FILE = "model.safetensors.index.json"
# What a folder's reader opens, if it is there.
ALWAYS_READ = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "chat_template.json", "chat_template.jinja", INDEX_FILE),
    *("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
_USUAL = (*ALWAYS_READ, "vocab.json", "merges.txt", "vocab.txt", "modules.json", "model.safetensors", MODEL_CARD)
_NOT_OFFERED = (400, 403, 404, 405, 501)
_MAX_LISTING_BYTES = 64 * limits.MIB


@dataclass(frozen=True)
class Listing:
    commit: str
    files: frozenset[str]
    is_whole: bool = True  # false if the server offers no listing, and the usual names were tried


def file_url(remote: Remote, revision: str) -> str:
    return f"{constants.ENDPOINT}/{remote.repo}/resolve/{quote(revision, safe='')}/{quote(remote.path)}"


def list_files(remote: Remote) -> Listing:
    if hub_cache.is_offline():
        commit, files = hub_cache.cached_listing(remote)
        # Without its shards, an index would look like a damaged release.
        has_weights = any(name.endswith(".safetensors") for name in files)
        return Listing(commit, frozenset(name for name in files if has_weights or not name.endswith(INDEX_FILE)))
    return _asked(remote) or _tried(remote)


def commit_with(remote: Remote, revision: str) -> str | None:
    """The commit that `revision` stands for, if it has the file."""
    with request(str(remote), "HEAD", file_url(remote, revision)) as reply:
        if reply.status == 404 and reply.error_code in ("", "EntryNotFound"):
            return None
        reply.require_success(str(remote))
        commit = reply.headers.get("x-repo-commit", revision)
    if not hub_cache.COMMIT.fullmatch(commit):
        raise FetchError(str(remote), "the server names no commit, so it is not a Hub; check HF_ENDPOINT")
    return commit


def _asked(remote: Remote) -> Listing | None:
    revision = "" if remote.revision == MAIN else f"/revision/{quote(remote.revision, safe='')}"
    with request(str(remote), "GET", f"{constants.ENDPOINT}/api/models/{remote.repo}{revision}") as reply:
        if reply.status in _NOT_OFFERED and not reply.error_code:
            return None
        reply.require_success(str(remote))
        body = reply.body(_MAX_LISTING_BYTES)
    try:
        info = json.loads(body)
        files = frozenset(filter(stays_inside, (entry["rfilename"] for entry in info["siblings"])))
        return Listing(info["sha"], files) if hub_cache.COMMIT.fullmatch(info["sha"]) else None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def _tried(remote: Remote) -> Listing:
    if remote.path and (commit := commit_with(remote.at(remote.path), remote.revision)):
        return Listing(commit, frozenset([remote.path]), is_whole=False)
    revision, files = remote.revision, set()
    for path in (f"{remote.path}/{name}".lstrip("/") for name in _USUAL):
        if commit := commit_with(remote.at(path), revision):
            revision = commit
            files.add(path)
    if not files:
        raise FetchError(str(remote), f"{NO_REPOSITORY} (this server lists no files, so a GGUF needs its full name)")
    return Listing(revision, frozenset(files), is_whole=False)
