"""One file of one commit on the Hub."""

from __future__ import annotations

import os
import posixpath

from tokcheck.model import limits
from tokcheck.model.blob import MODEL_CARD, Blob
from tokcheck.sources import hub_cache
from tokcheck.sources.hub_http import request
from tokcheck.sources.hub_listing import Listing, commit_with, file_url
from tokcheck.sources.hub_names import Remote
from tokcheck.sources.hub_ranges import Ranges
from tokcheck.sources.local import FileBlob

_NEVER_DOWNLOADED = (".gguf", ".safetensors")
_LARGEST_DOWNLOAD = 64 * limits.MIB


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
