"""Holds config.json to the embedding that transformers builds from it."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import Fault
from tokcheck.knowledge.configs import config_facts
from tokcheck.model.display import count
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Setting
from tokcheck.readers import claims
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.embedding import configured_rows, size_at


def config_against_tensor(model: Model, rows: Setting[int]) -> Iterator[Fault]:
    configured = configured_rows(model.artifact)
    if configured is None or configured.value == rows.value:
        return
    key, is_sure = configured.location.key, configured.origin != "name"
    # A nested size may leave out the rows of image tokens.
    if "." in key and not is_sure:
        return
    stated = size_at(model.artifact, key)
    assert stated is not None
    right = stated.value + rows.value - configured.value
    effect = "the model will not load" if is_sure else "the model may not load"
    yield Fault(
        f"{effect}: {key} is {stated.value:,}, and the embedding has {count(rows.value, 'row')}",
        configured.location,
        "error" if is_sure else "warning",
        help=f"set {key} to {right}" if is_sure else f"set {key} to {right}, unless the model's code adds rows to it",
        subjects=["rows"],
        edits=[Edit("key", right, configured.location.edit_key, safe=is_sure)],
    )


def pad_beyond_embedding(model: Model) -> Iterator[Fault]:
    """Most networks hand the config's pad id to their embedding, which refuses one that has no row."""
    folder = model.artifact
    pad, size = claims.config_claim(folder, "pad_token_id"), configured_rows(folder)
    kind = claims.config_claim(folder, "model_type")
    if not (pad and size and kind) or type(pad.value) is not int or -size.value <= pad.value < size.value:
        return
    is_beside_size = pad.key.rpartition(".")[0] == size.location.key.rpartition(".")[0]
    if is_beside_size and kind.value in config_facts()["pad_in_embedding"]:
        yield Fault(
            f"the model will not load: it pads with id {pad.value}, and the embedding has {count(size.value, 'row')}",
            pad.location,
            help="set pad_token_id to a token that has a row, or resize the embedding",
            notes=["torch says `Padding_idx must be within num_embeddings`"],
            subjects=["pad"],
        )
