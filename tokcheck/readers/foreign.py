"""Names the things that get saved where a tokenizer was expected."""

from __future__ import annotations

import re

HEAD_BYTES = 512

_SIGNATURES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull` or download it again"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", "an HTML page, probably a failed download"),
    (rb"\s*<\?xml", "an XML document, probably an error from a failed download"),
    (
        rb"(?i)(entry|repository|revision) not found|invalid (username|credentials)|access to model|40[134]\b",
        "a server's error message, saved by a failed download",
    ),
    (rb"\x80[\x02-\x05]", "a Python pickle, which tokcheck never loads"),
    (rb"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; name the model's folder"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ|\x28\xb5\x2f\xfd", "a compressed archive; unpack it first"),
    (rb"lmgg|fmgg|tjgg|algg", "a GGML file from before GGUF; convert the model again"),
    (rb"(?s).{4}\0{4}\{\"", "a safetensors file, which holds no tokenizer; name its folder"),
    (rb"\x89PNG|\xff\xd8\xff|%PDF|\x7fELF", "an image, document or program"),
    (rb"\0{16}", "a file that starts with zeros, as an unfinished download does"),
)


def describe_foreign(head: bytes) -> str | None:
    if not head:
        return "the file is empty"
    if not head.strip() and len(head) < HEAD_BYTES:
        return "the file is empty but for white space"
    return next((description for pattern, description in _SIGNATURES if re.match(pattern, head)), None)
