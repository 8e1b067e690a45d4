"""What an adapter's tensors do to its base: which modules they change, and which rows of the vocabulary."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from tokcheck.model.artifact import Adapter, Artifact, Format
from tokcheck.model.errors import ReadError
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location, Setting
from tokcheck.readers.adapter import ADAPTER_CONFIG, saved_tensors
from tokcheck.runtimes.network.ggml import gguf_tensors
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.transformers.tensors import plain_tensor

# The embedding reads tokens, and the output matrix writes them.
Table = Literal["embedding", "output"]
_TABLES: dict[Table, re.Pattern[str]] = {
    "embedding": re.compile(
        r"(?!.*(?:vision|visual|audio|speech|talker|codec|depth))(?:.*\.)?"
        r"(?:embed_tokens|wte|word_embeddings|tok_embeddings|embed_in|shared|token_embd|backbone\.embeddings)"
    ),
    "output": re.compile(r"(?:(?:language_)?model\.)?(?:lm_head|embed_out|output)"),
}
# transformers renames and fuses a mixture's tensors as it loads them, so their names in two files need not agree.
IN_MIXTURE = re.compile(r"expert|router|moe|\.gate$")
_NAME = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)(?:\.weight)?(?:\.token_adapter)?\."
    r"(?P<part>lora_[AB]\.weight|lora_[ab]|lora_embedding_[AB]|trainable_tokens_delta"
    r"|(?:base_layer\.|modules_to_save\.)?weight)"
)


class Update(NamedTuple):
    """A low-rank change to a matrix of this many rows and columns."""

    module: str
    shape: tuple[int, int]
    location: Location


@dataclass(frozen=True)
class Rows:
    """What an adapter holds for one of the two matrices that have a row for each token."""

    matrix: StoredTensor | None = None  # a whole copy
    is_trained: bool = False  # every row, through `modules_to_save` or a low-rank update
    tokens: frozenset[int] = frozenset()  # the trainable tokens
    size: Setting[int] | None = None  # the number of rows that its tensors demand

    def saves(self, token_id: int) -> bool:
        return self.matrix is not None or token_id in self.tokens

    def trains(self, token_id: int) -> bool:
        return self.is_trained or token_id in self.tokens


@dataclass(frozen=True)
class AdapterWeights:
    tensors: Mapping[str, StoredTensor]
    # By module and then by part, such as `lora_A.weight`. Parts that we do not interpret are left out.
    modules: Mapping[str, Mapping[str, StoredTensor]]
    updates: list[Update]
    rows: dict[Table, Rows] = field(default_factory=dict)

    @property
    def exact_size(self) -> Setting[int] | None:
        return self.rows["embedding"].size or self.rows["output"].size

    @property
    def least_size(self) -> Setting[int] | None:
        """Trainable tokens alone fit any embedding that reaches their ids."""
        ids = self.rows["embedding"].tokens | self.rows["output"].tokens
        return Setting(max(ids) + 1, Location("trainable_token_indices", ADAPTER_CONFIG)) if ids else None


def table_of(module: str) -> Table | None:
    return next((table for table, pattern in _TABLES.items() if pattern.fullmatch(module)), None)


@memoized
def adapter_weights(artifact: Artifact) -> AdapterWeights | None:
    """None if the tensors' headers cannot be read."""
    assert artifact.adapter is not None
    if artifact.format is Format.GGUF:
        tensors = {tensor.name: tensor for tensor in gguf_tensors(artifact)}
    elif isinstance(saved := saved_tensors(artifact), ReadError):
        return None
    else:
        tensors = {name: plain_tensor(tensor) for name, tensor in saved.items()}
    modules: dict[str, dict[str, StoredTensor]] = {}
    for name, tensor in tensors.items():
        if found := _NAME.fullmatch(name):
            modules.setdefault(found["module"], {})[found["part"]] = tensor
    updates = [update for module, parts in modules.items() if (update := _update(module, parts, artifact.adapter))]
    rows = dict.fromkeys(_TABLES, Rows())
    for module, parts in modules.items():
        if table := table_of(module):
            rows[table] = _rows(module, parts, artifact.adapter)
    return AdapterWeights(tensors, modules, updates, rows)


def factors(parts: Mapping[str, StoredTensor]) -> tuple[StoredTensor | None, StoredTensor | None]:
    first = parts.get("lora_A.weight") or parts.get("lora_embedding_A") or parts.get("lora_a")
    return first, parts.get("lora_B.weight") or parts.get("lora_embedding_B") or parts.get("lora_b")


def _update(module: str, parts: Mapping[str, StoredTensor], adapter: Adapter) -> Update | None:
    a, b = factors(parts)
    if not (a and b and len(a.shape) == len(b.shape) == 2):
        return None
    if adapter.is_mlx:
        inputs, outputs = a.shape[0], b.shape[1]
        return Update(module, (inputs, outputs) if table_of(module) == "embedding" else (outputs, inputs), a.location)
    if "lora_embedding_A" in parts:
        return Update(module, (a.shape[1], b.shape[0]), a.location)
    if module == "token_embd":  # the converter transposes A
        return Update(module, (a.shape[0], b.shape[0]), a.location)
    return Update(module, (b.shape[0], a.shape[1]), b.location)


def _rows(module: str, parts: Mapping[str, StoredTensor], adapter: Adapter) -> Rows:
    copies = (parts.get(part) for part in ("modules_to_save.weight", "weight", "base_layer.weight"))
    matrix = next((copy for copy in copies if copy and len(copy.shape) == 2 and all(copy.shape)), None)
    update, config = _update(module, parts, adapter), adapter.config
    is_copied = adapter.is_mlx or any(module.endswith(name) for name in listed(config, "modules_to_save", str))
    size = Setting(update.shape[0], update.location) if update else None
    return Rows(
        matrix,
        bool(update or (matrix and (is_copied or "modules_to_save.weight" in parts))),
        frozenset(trainable_tokens(module, config) if "trainable_tokens_delta" in parts else ()),
        Setting(matrix.shape[0], matrix.location) if matrix else size,
    )


def trainable_tokens(module: str, config: Mapping[str, Any]) -> list[int]:
    by_module = config.get("trainable_token_indices")
    if isinstance(by_module, Mapping):
        return [i for name in by_module if module.endswith(name) for i in listed(by_module, name, int)]
    return [*listed(config, "trainable_token_indices", int), *listed(config, "token_indices", int)]


def listed(config: Mapping[str, Any], key: str, kind: type) -> list[Any]:
    value = config.get(key)
    return [item for item in value if type(item) is kind] if isinstance(value, list) else []


def as_tied(rows: Mapping[Table, Rows], config: Mapping[str, Any]) -> dict[Table, Rows]:
    """The rows on a base whose two matrices are one.

    Trainable tokens and a frozen copy act on both. `modules_to_save` and a low-rank update act only on the module that
    they name, unless `ensure_weight_tying` is set.
    """
    stays_tied = config.get("ensure_weight_tying") is True
    is_copied = any(table_of(name) for name in listed(config, "modules_to_save", str))

    def sharing(own: Rows, other: Rows) -> Rows:
        return replace(
            own,
            matrix=own.matrix or (other.matrix if stays_tied or not is_copied else None),
            is_trained=own.is_trained or (other.is_trained and stays_tied),
            tokens=own.tokens or other.tokens,
        )

    embedding, output = rows["embedding"], rows["output"]
    return {"embedding": sharing(embedding, output), "output": sharing(output, embedding)}
