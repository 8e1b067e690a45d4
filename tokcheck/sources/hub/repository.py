"""Opens a repository, a folder, a file or a quant on the Hub."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from tokcheck.model import limits
from tokcheck.model.blob import MODEL_CARD, Blob, FetchError, Folder
from tokcheck.model.display import escape, listing
from tokcheck.model.errors import FileError, ReadError
from tokcheck.sources.gguf_names import first_model, may_be_a_model
from tokcheck.sources.hub import cache as hub_cache
from tokcheck.sources.hub.client import NO_REPOSITORY, request
from tokcheck.sources.hub.listing import ALWAYS_READ, INDEX_FILE, Listing, commit_with, file_url, list_files
from tokcheck.sources.hub.names import Remote, stays_inside
from tokcheck.sources.hub.ranges import Ranges
from tokcheck.sources.hub_pins import pinned
from tokcheck.sources.local import FileBlob

# As in a local folder: its own files, further templates, and split quants in a folder each.
_IN_FOLDER = re.compile(r"[^/]+|additional_chat_templates/[^/]+|\d+_Pooling/config\.json|[^/]+/[^/]+\.(?i:gguf)")
_DEFAULT_TAG = "latest"  # Ollama's
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_MOST_SHARDS = 1000

_NEVER_DOWNLOADED = (".gguf", ".safetensors")
_LARGEST_DOWNLOAD = 64 * limits.MIB


def open_remote(remote: Remote, is_accessory: Callable[[Blob], bool]) -> Blob | Folder:
    found = _listing(remote)
    if remote.path in found.files and not remote.quant:
        return HubBlob(remote.at(remote.path), found)
    prefix = remote.path and f"{remote.path}/"
    paths = {path.removeprefix(prefix): path for path in sorted(found.files) if path.startswith(prefix)}
    if not paths:
        cause = hub_cache.NOT_CACHED if hub_cache.is_offline() else "no such file or folder in the repository"
        raise ReadError(str(remote), cause)
    if remote.quant:
        blob_of = cache(lambda name: HubBlob(remote.at(paths[name]), found))
        return blob_of(_quant(remote, list(paths), found, lambda name: is_accessory(blob_of(name))))
    if not found.is_whole and INDEX_FILE in paths:
        paths.update(_shards(HubBlob(remote.at(paths[INDEX_FILE]), found), remote, found))
    if MODEL_CARD in found.files:
        paths.setdefault(MODEL_CARD, MODEL_CARD)
    return _folder(remote, {name: path for name, path in paths.items() if _IN_FOLDER.fullmatch(name)}, found)


def _listing(remote: Remote) -> Listing:
    listings, key = pinned(), (remote.repo, remote.revision)
    known = listings.get(key)
    try:
        if known is None:
            return listings.setdefault(key, list_files(remote))
        return known if known.is_whole else list_files(replace(remote, revision=known.commit))
    except FileError as error:
        if not remote.bare:
            raise
        if error.cause.startswith(NO_REPOSITORY):
            cause = error.cause.replace("no such repository", "neither a path on this computer nor a repository")
        else:
            cause = f"no such file or folder, and as a Hub repository: {error.cause}"
        raise FetchError(remote.bare, cause) from error


def _folder(remote: Remote, paths: dict[str, str], found: Listing) -> Folder:
    folder = Folder(str(remote), {name: partial(HubBlob, remote.at(path), found) for name, path in paths.items()})
    # A refusal must stop the run here: later it would pass for a fault of the model.
    weights = [name for name in paths if name.startswith("model") and name.endswith(".safetensors")]
    for name in [*(name for name in paths if name in ALWAYS_READ), *weights[:1]]:
        folder.open(name)
    return folder


def _quant(remote: Remote, names: list[str], found: Listing, is_accessory: Callable[[str], bool]) -> str:
    """As llama.cpp chooses: by a whole word of the name, in any case, and the first shard."""
    models = list(filter(may_be_a_model, names))
    is_default = remote.quant == _DEFAULT_TAG
    for tag in _DEFAULT_QUANTS if is_default else [remote.quant]:
        word = re.compile(rf"(?i)(?<![a-z0-9]){re.escape(tag)}(?:[.-]|$)")
        matches = sorted(filter(word.search, models), key=len)  # `Q4_K_M` before `UD-Q4_K_M`
        if chosen := first_model(matches, is_accessory):
            return chosen
        models = [name for name in models if name not in matches]
    if is_default and (chosen := first_model(models, is_accessory)):
        return chosen
    if not found.is_whole:
        raise ReadError(str(remote), "this server lists no files, so a GGUF needs its full name")
    place = "the Hub cache" if hub_cache.is_offline() else "the repository"
    raise ReadError(str(remote), f"no such quant in {place}; its GGUF models: {listing(map(escape, models), 30)}")


def _shards(index: Blob, remote: Remote, found: Listing) -> dict[str, str]:
    """Where there is no listing, the index says what to look for."""
    text = index.read(0, index.size).decode(errors="replace")
    names = sorted(filter(stays_inside, set(re.findall(r'"([^"/]+\.safetensors)"', text))))
    paths = {name: f"{remote.path}/{name}".lstrip("/") for name in names[:_MOST_SHARDS]}
    return {name: path for name, path in paths.items() if commit_with(remote.at(path), found.commit)}


class HubBlob(Blob):
    """It has no `local_path` even when it is cached, so nothing is written to a file that repositories share."""

    def __init__(self, remote: Remote, listing: Listing) -> None:
        self.name, self._remote, self._listing = str(remote), remote, listing
        self._content = self._open()
        self.size = self._content.size

    def read(self, offset: int, length: int) -> bytes:
        return self._content.read(offset, length)

    def sibling(self, file_name: str) -> Blob | None:
        return self._other(posixpath.join(posixpath.dirname(self._remote.path), file_name))

    def model_card(self) -> Blob | None:
        return self._other(MODEL_CARD)

    def _other(self, path: str) -> Blob | None:
        remote, listing = self._remote.at(path), self._listing
        exists = path in listing.files or (not listing.is_whole and commit_with(remote, listing.commit))
        return HubBlob(remote, listing) if exists else None

    def _open(self) -> FileBlob | Ranges:
        remote, commit = self._remote, self._listing.commit
        path, url = str(hub_cache.snapshot(remote, commit) / remote.path), file_url(remote, commit)
        if not os.path.isfile(path):
            if not self._is_small(url):
                return Ranges(self.name, url)
            path = hub_cache.download(remote, commit)
        hub_cache.remember_revision(remote, commit)
        return FileBlob(path)

    def _is_small(self, url: str) -> bool:
        """Asking first also gives a refusal at once, where the client would wait and try again for minutes."""
        if self._remote.path.lower().endswith(_NEVER_DOWNLOADED):
            return False
        with request(self.name, "HEAD", url) as reply:
            reply.require_success(self.name)
            size = reply.number("x-linked-size") or reply.number("content-length")
        return size is not None and size <= _LARGEST_DOWNLOAD
