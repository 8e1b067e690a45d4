"""`map_ids`: one vocabulary in terms of another."""

from __future__ import annotations

import json
import os
from pathlib import Path

from tokcheck.api.boundary import public
from tokcheck.api.destination import guard_for
from tokcheck.api.inputs import open_model
from tokcheck.fix.storage.contents import ID_MAP
from tokcheck.fix.storage.outputs import write_file
from tokcheck.mapping.relating import map_models
from tokcheck.mapping.result import IdMap
from tokcheck.model.report import plain_data


@public
def map_ids(a: object, b: object, *, output: str | os.PathLike[str] | None = None) -> IdMap:
    """Matches A's tokens with B's by what they stand for. `output` saves the JSON document.

    >>> tokcheck.map_ids("fixtures/bpe", "fixtures/bpe.gguf").relation
    'same'
    """
    models = open_model(a), open_model(b)
    if output is None:
        return map_models(*models)
    guard = guard_for((a, b), models)
    guard.check_file(output, ID_MAP)
    result = map_models(*models)
    write_file(guard, Path(output), ID_MAP, json.dumps(plain_data(result.to_dict())).encode() + b"\n")
    return result
