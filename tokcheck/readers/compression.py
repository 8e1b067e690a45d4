"""The ways in which data files come compressed. Each is told by its first bytes, and read as a stream."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import IO, NamedTuple

ZIP_SUFFIX, ZIP_MAGIC = ".zip", b"PK\x03\x04"


class Codec(NamedTuple):
    suffix: str
    magic: bytes
    module: str  # it has an `open` like that of `gzip`

    def open(self, file: IO[bytes], mode: str) -> IO[bytes]:
        # gzip's default level takes four times as long, for a file that is a hundredth smaller.
        options = {"compresslevel": 6} if self.module == "gzip" else {}
        opened: IO[bytes] = import_module(self.module).open(file, mode, **options)
        return opened


_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
CODECS = (
    Codec(".gz", b"\x1f\x8b", "gzip"),
    Codec(".bz2", b"BZh", "bz2"),
    Codec(".xz", b"\xfd7zXZ\0", "lzma"),
    Codec(".zst", b"\x28\xb5\x2f\xfd", _ZSTD),
    Codec(".zstd", b"\x28\xb5\x2f\xfd", _ZSTD),
    Codec(".lz4", b"\x04\x22\x4d\x18", "lz4.frame"),
)


def codec_of(head: bytes) -> Codec | None:
    return next((codec for codec in CODECS if head.startswith(codec.magic)), None)


def codec_named_by(name: str) -> Codec | None:
    return next((codec for codec in CODECS if name.lower().endswith(codec.suffix)), None)


def without_codec(name: str) -> str:
    """`train.jsonl` for `train.jsonl.gz`."""
    codec = codec_named_by(name)
    return name[: -len(codec.suffix)] if codec else name
