"""The protobuf message of a SentencePiece model, under any version of protobuf."""

from __future__ import annotations

import ast
import copyreg
from functools import cache
from importlib.resources import files
from typing import Any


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
