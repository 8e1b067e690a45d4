"""Opens a repository, a folder, a file or a quant on the Hub."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from tokcheck.model import limits
from tokcheck.model.blob import FOREIGN_WEIGHTS, MODEL_CARD, Blob, FetchError, Folder, MemoryBlob
from tokcheck.model.display import escape, listing
from tokcheck.model.errors import FileError, ReadError
from tokcheck.model.memo import memoized
from tokcheck.model.run import Run
from tokcheck.sources.gguf_names import first_model, may_be_a_model
from tokcheck.sources.hub import client
from tokcheck.sources.hub.names import HubName, stays_inside
from tokcheck.sources.hub.ranges import RangeIgnoredError, RangeReader
from tokcheck.sources.local import FileBlob

_INDEX_FILE = "model.safetensors.index.json"
# The files that the folder reader opens whenever they are there.
_ALWAYS_READ = (
    *("config.json", "generation_config.json", "tokenizer_config.json", "special_tokens_map.json"),
    *("added_tokens.json", "chat_template.json", "chat_template.jinja", _INDEX_FILE),
    *("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model"),
)
_USUAL_FILES = (*_ALWAYS_READ, "vocab.json", "merges.txt", "vocab.txt", "modules.json", "model.safetensors", MODEL_CARD)
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
# What belongs to a folder, as on disk: its own files, further templates, pooling settings, and quants in subfolders.
_IN_FOLDER = re.compile(r"[^/]+|additional_chat_templates/[^/]+|\d+_Pooling/config\.json|[^/]+/[^/]+\.(?i:gguf)")
_DEFAULT_TAG = "latest"  # as in Ollama
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_MOST_SHARDS = 1000
_NEVER_DOWNLOADED = (".gguf", ".safetensors")
_LARGEST_DOWNLOAD = 64 * limits.MIB


@dataclass(frozen=True)
class Listing:
    commit: str
    files: frozenset[str]
    is_whole: bool = True  # false if the server lists no files, so that only the usual names were tried


def open_remote(remote: HubName, run: Run, is_accessory: Callable[[Blob], bool]) -> Blob | Folder:
    found = listing_of(remote, run)
    if remote.path in found.files and not remote.quant:
        return HubBlob(remote.at(remote.path), found)
    prefix = remote.path and f"{remote.path}/"
    paths = {path.removeprefix(prefix): path for path in sorted(found.files) if path.startswith(prefix)}
    if not paths:
        cause = client.NOT_CACHED if client.is_offline() else "no such file or folder in the repository"
        raise ReadError(str(remote), cause)
    if remote.quant:
        blob_of = cache(lambda name: HubBlob(remote.at(paths[name]), found))
        return blob_of(_quant(remote, list(paths), found, lambda name: is_accessory(blob_of(name))))
    if not found.is_whole and _INDEX_FILE in paths:
        paths.update(_shards(HubBlob(remote.at(paths[_INDEX_FILE]), found), remote, found))
    if MODEL_CARD in found.files:
        paths.setdefault(MODEL_CARD, MODEL_CARD)
    own = {name: path for name, path in paths.items() if _IN_FOLDER.fullmatch(name) or FOREIGN_WEIGHTS.fullmatch(name)}
    return _folder(remote, own, found)


@memoized
def pinned_listings(run: Run) -> dict[tuple[str, str], Listing]:
    """By repository and revision. A branch stays at one commit for the whole run, even if somebody pushes to it."""
    return {}


def listing_of(remote: HubName, run: Run) -> Listing:
    listings, key = pinned_listings(run), (remote.repo, remote.revision)
    known = listings.get(key)
    try:
        if known is None:
            return listings.setdefault(key, _list_files(remote))
        return known if known.is_whole else _list_files(replace(remote, revision=known.commit))
    except FileError as error:
        if not remote.bare:
            raise
        if isinstance(error, client.NoRepositoryError):
            cause = f"neither a path on this computer nor a repository on the Hub; {client.IF_PRIVATE}"
        else:
            cause = f"no such file or folder, and as a Hub repository: {error.cause}"
        raise FetchError(remote.bare, cause) from error


def cached_listing(remote: HubName) -> Listing:
    commit, files = client.list_cached(remote)
    # An index whose shards were never downloaded would look like a damaged release.
    has_weights = any(name.endswith(".safetensors") for name in files)
    return Listing(commit, frozenset(name for name in files if has_weights or not name.endswith(_INDEX_FILE)))


def _list_files(remote: HubName) -> Listing:
    if client.is_offline():
        return cached_listing(remote)
    if listed := client.list_repository(remote):
        commit, files = listed
        return Listing(commit, frozenset(filter(stays_inside, files)))
    return _try_usual_names(remote)


def _try_usual_names(remote: HubName) -> Listing:
    if remote.path and (commit := client.commit_with(remote.at(remote.path), remote.revision)):
        return Listing(commit, frozenset([remote.path]), is_whole=False)
    revision, files = remote.revision, set()
    for path in (posixpath.join(remote.path, name) for name in (*_USUAL_FILES, *_ADAPTER_FILES)):
        if commit := client.commit_with(remote.at(path), revision):
            revision = commit
            files.add(path)
    if not files:
        cause = f"{client.NO_REPOSITORY} (this server lists no files, so a GGUF needs its full name)"
        raise FetchError(str(remote), cause)
    return Listing(revision, frozenset(files), is_whole=False)


def _folder(remote: HubName, paths: dict[str, str], found: Listing) -> Folder:
    folder = Folder(str(remote), {name: partial(HubBlob, remote.at(path), found) for name, path in paths.items()})
    # Open these now, so that a server's refusal stops the run and is not mistaken for a fault of the model.
    weights = [name for name in paths if name.startswith("model") and name.endswith(".safetensors")]
    for name in [*(name for name in paths if name in (*_ALWAYS_READ, *_ADAPTER_FILES)), *weights[:1]]:
        folder.open(name)
    return folder


def _quant(remote: HubName, names: list[str], found: Listing, is_accessory: Callable[[str], bool]) -> str:
    """Chooses as llama.cpp does: the quant is a whole word of the name, in any case. A split gives its first shard."""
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
    place = "the Hub cache" if client.is_offline() else "the repository"
    raise ReadError(str(remote), f"no such quant in {place}; its GGUF models: {listing(map(escape, models), 30)}")


def _shards(index: Blob, remote: HubName, found: Listing) -> dict[str, str]:
    """On a server that lists no files, the shards are found through the names in the index."""
    text = index.read(0, index.size).decode(errors="replace")
    names = sorted(filter(stays_inside, set(re.findall(r'"([^"/]+\.safetensors)"', text))))
    paths = {name: f"{remote.path}/{name}".lstrip("/") for name in names[:_MOST_SHARDS]}
    return {name: path for name, path in paths.items() if client.commit_with(remote.at(path), found.commit)}


class HubBlob(Blob):
    """One file of one commit. It has no `local_path` even when cached, because a cached file must never be edited."""

    is_remote = True

    def __init__(self, remote: HubName, listing: Listing) -> None:
        self.name, self._remote, self._listing = str(remote), remote, listing
        self._content = self._open()
        self.size = self._content.size

    def read(self, offset: int, length: int) -> bytes:
        return self._content.read(offset, length)

    def sibling(self, file_name: str) -> Blob | None:
        return self._other(posixpath.join(posixpath.dirname(self._remote.path), file_name))

    def neighbours(self) -> list[str] | None:
        """Split quants lie in a folder each and share what is above it, so all the repository's files count."""
        return list(map(posixpath.basename, self._listing.files)) if self._listing.is_whole else None

    def model_card(self) -> Blob | None:
        return self._other(MODEL_CARD)

    def _other(self, path: str) -> Blob | None:
        remote, listing = self._remote.at(path), self._listing
        exists = path in listing.files or (not listing.is_whole and client.commit_with(remote, listing.commit))
        return HubBlob(remote, listing) if exists else None

    def _open(self) -> Blob:
        remote, commit = self._remote, self._listing.commit
        path = client.cached_path(remote, commit)
        if path is None:
            found = client.locate(remote, commit)
            if remote.path.lower().endswith(_NEVER_DOWNLOADED) or found.size is None or found.size > _LARGEST_DOWNLOAD:
                return RangeReader(remote, commit, found.location)
            if client.may_be_resumed(found.size):
                try:
                    RangeReader(remote, commit, found.location)
                except RangeIgnoredError:
                    # The library could retry without end on this server, so the file is fetched whole, in memory.
                    whole = RangeReader(remote, commit, found.location, first_bytes=found.size)
                    return MemoryBlob(self.name, whole.read(0, whole.size))
            path = client.download(remote, commit)
        client.remember_revision(remote, commit, path)
        return FileBlob(path)
