"""SentencePiece's `tokenizer.model`."""

from __future__ import annotations

import ast
import copyreg
import re
from functools import cache
from importlib.resources import files
from typing import Any

from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob
from tokcheck.model.errors import ReadError
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Vocab
from tokcheck.readers.text import read_all


def is_sentencepiece(head: bytes) -> bool:
    """Protobuf has no magic number, but the file opens with a piece: its length, its text, then a score or type."""
    opening = re.match(rb"(?s)\n(.)\n(.)", head)
    if not opening:
        return False
    piece_size, text_size = opening[1][0], opening[2][0]
    return text_size < piece_size and head[4 + text_size : 5 + text_size] in (b"\x15", b"\x18", b"\n", b"")


def read_sentencepiece(blob: Blob) -> Artifact:
    from google.protobuf.message import DecodeError

    proto = new_proto()
    try:
        proto.ParseFromString(read_all(blob, limits.MAX_TABLE_BYTES))
    except DecodeError as error:
        raise ReadError(blob.name, "a truncated or damaged SentencePiece model") from error
    # The settings follow the pieces, so a cut between two pieces still parses.
    if not proto.HasField("trainer_spec") and not proto.HasField("normalizer_spec"):
        raise ReadError(blob.name, f"a truncated SentencePiece model: it ends after {len(proto.pieces):,} pieces")
    return from_proto(blob.name, proto, blob)


def from_proto(path: str, proto: Any, source: Blob | None = None) -> Artifact:
    limits.refuse_above(limits.MAX_TOKENS, len(proto.pieces), "tokens", path)
    texts, kinds, scores = [], bytearray(), []
    for piece in proto.pieces:  # in one pass, since protobuf builds a new object on each access
        texts.append(piece.piece)
        kinds.append(piece.type)
        scores.append(piece.score)
    if bytes in set(map(type, texts)):  # how protobuf hands over invalid UTF-8
        texts = [text.decode("utf-8", "surrogateescape") if isinstance(text, bytes) else text for text in texts]
    limits.refuse_long_tokens(texts, path)
    return Artifact(path, Format.SENTENCEPIECE, proto, Vocab(texts, bytes(kinds), Spelling.METASPACE, scores), source)


def new_proto() -> Any:
    return _model_class()()


@cache
def _model_class() -> Any:
    model_class = _import_or_build_class()
    # Models are sent to child processes, and pickle cannot find a generated class by its name.
    copyreg.pickle(model_class, lambda proto: (_parse, (proto.SerializeToString(),)))
    return model_class


def _import_or_build_class() -> Any:
    """sentencepiece 0.2.3 refuses to import its schema under a protobuf before 7.36, and does not declare that.

    Many environments hold protobuf back, as llama.cpp's converter does, so there the class is built from the schema.
    """
    from google.protobuf import descriptor_pool, message_factory

    try:
        from sentencepiece.sentencepiece_model_pb2 import ModelProto
    except Exception:  # ImportError, or protobuf's VersionError, which the older versions do not define
        pool = descriptor_pool.DescriptorPool()
        pool.AddSerializedFile(_serialized_schema())
        return message_factory.GetMessageClass(pool.FindMessageTypeByName("sentencepiece.ModelProto"))
    return ModelProto


def _serialized_schema() -> bytes:
    """The generated module holds it as its longest bytes literal."""
    module = ast.parse((files("sentencepiece") / "sentencepiece_model_pb2.py").read_bytes())
    constants = (node.value for node in ast.walk(module) if isinstance(node, ast.Constant))
    return max((value for value in constants if isinstance(value, bytes)), key=len)


def _parse(data: bytes) -> Any:
    return _model_class().FromString(data)
