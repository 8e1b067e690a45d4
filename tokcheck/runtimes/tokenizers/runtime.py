"""A tokenizer.json as the `tokenizers` library loads it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.blob import Blob, Folder
from tokcheck.model.edit import SettingName
from tokcheck.model.errors import EncodeError, ReadError, UnsupportedError
from tokcheck.model.limits import MIB
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location, Role, Setting
from tokcheck.readers.tokenizer_json import Json, is_version_2, model_type, steps
from tokcheck.runtimes.child.encoders import BoundedEncoder, InstalledLibrary, InstalledTokenizer, child_of
from tokcheck.runtimes.runtime import Decoder, Encoder, Model, PairEncoder, Pipeline
from tokcheck.runtimes.tokenizers.stated_decoder import StatedDecoder, versions_decode_differently
from tokcheck.runtimes.traits import Traits
from tokcheck.sources.local import FileBlob

_LOCATIONS: dict[SettingName, str] = {
    "tokens": "model.vocab",
    "scores": "model.vocab",
    "merges": "model.merges",
    "ignore_merges": "model.ignore_merges",
    "byte_fallback": "model.byte_fallback",
    "algorithm": "model.type",
    "kinds": "added_tokens",
    "matching": "added_tokens",
    "normalizer": "normalizer",
    "splitter": "pre_tokenizer",
}

_FILE_NAME = "tokenizer.json"
_FACTORY = "tokcheck.runtimes.child.libraries:RealTokenizers"
# A bigger file must pass our reader's limits before the library is given it.
_LARGEST_PRELOADED_JSON = 64 * MIB


class _Tokenizer(InstalledTokenizer):
    def encoder(self) -> Encoder:
        artifact = self.model.artifact
        if is_version_2(artifact.content) and self.model.runtime.name.startswith("tokenizers 0."):
            raise UnsupportedError("this tokenizer.json has the format of tokenizers 1.x, which is not installed")
        stages = [artifact.content.get(stage) for stage in ("normalizer", "pre_tokenizer")]
        return _started(artifact).running(repr(stages))

    def decoder(self) -> Decoder:
        if versions_decode_differently(self.model) and not self.model.runtime.name.startswith("tokenizers 0."):
            return StatedDecoder(self.model, _start)
        return child_of(self.model.encoder)

    def decoding_settings(self) -> Mapping[Location, Any]:
        return {Location("decoder"): self.model.artifact.content.get("decoder")}

    def pair_encoder(self) -> PairEncoder | None:
        return child_of(self.model.encoder)


class Tokenizers(InstalledLibrary):
    tokenizer = _Tokenizer
    library = "tokenizers"
    traits = Traits(lists_added_tokens=True, checks_merges=True, stores_pipeline=True)

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format is Format.TOKENIZER_JSON

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        document, vocab = artifact.content, artifact.vocab
        assert vocab is not None
        before, after = added_ids(document)
        ids: dict[Role, Setting[int | None]] = {}
        if before:
            ids["bos"] = Setting(before[0], Location("post_processor"))
        if after:
            ids["eos"] = Setting(after[-1], Location("post_processor"))
        model = document["model"]
        if type(model.get("unk_id")) is int:
            ids["unk"] = Setting(model["unk_id"], Location("model.unk_id"))
        elif isinstance(model.get("unk_token"), str) and (unknown := vocab.find(model["unk_token"])) is not None:
            ids["unk"] = Setting(unknown, Location("model.unk_token"))
        prefix_location = "normalizer" if _prefix_scheme(document) == "fragment" else "pre_tokenizer"
        return Model(
            artifact,
            cls(),
            vocab,
            vocab.kinds,
            pipeline_of(document),
            {**_LOCATIONS, "add_space_prefix": prefix_location, "prefix_scheme": prefix_location},
            ids,
            add_bos=Setting(bool(before), Location("post_processor")),
            add_eos=Setting(bool(after), Location("post_processor")),
        )


def added_ids(document: Json) -> tuple[list[int], list[int]]:
    """The ids that the post-processor puts before and after a single text."""
    before: list[Any] = []
    after: list[Any] = []
    for step in steps(document.get("post_processor")):
        try:
            # The library knows a step by its fields, whatever its `type` says.
            if "cls" in step and "sep" in step:
                before, after = [step["cls"][1], *before], [*after, step["sep"][1]]
            elif "single" in step:
                side = before
                for piece in step["single"]:
                    if "Sequence" in piece or "seq" in piece:
                        side = after
                    elif "ids" in piece:
                        side.extend(piece["ids"])
                    else:
                        side.extend(step["special_tokens"][piece["SpecialToken"]["id"]]["ids"])
        except (KeyError, IndexError, TypeError):
            continue  # the library refuses it, and says why
    return [i for i in before if type(i) is int], [i for i in after if type(i) is int]


def pipeline_of(document: Json) -> Pipeline:
    model = document["model"]
    splitters = list(steps(document.get("pre_tokenizer")))
    patterns = [step["pattern"] for step in splitters if isinstance(step.get("pattern"), Mapping)]
    options = {key: value for key, value in model.items() if value and key not in ("vocab", "merges", "type")}
    texts = [text for pattern in patterns for text in pattern.values()]
    splitter = document.get("pre_tokenizer")
    if is_version_2(document):  # keep both stages together, in a form that cannot be copied into an older file
        splitter = {stage: document.get(stage) for stage in ("piece_normalizer", "pre_tokenizer")}
    return Pipeline(
        model_type(document).lower(),
        normalizer=_as_step(document.get("normalizer")),
        splitter=splitter,
        prefix_scheme=_prefix_scheme(document),
        ignore_merges=bool(model.get("ignore_merges")),
        patterns=tuple(str(text.get("pattern") if isinstance(text, Mapping) else text) for text in texts),
        rest=options,
    )


def _as_step(normalizer: Any) -> Any:
    """Wraps a normalizer that has no `type`, or is a list, in a `Sequence`. The library loads those forms too."""
    is_usual = normalizer is None or (isinstance(normalizer, dict) and "type" in normalizer)
    return normalizer if is_usual else {"type": "Sequence", "normalizers": [normalizer]}


def _prefix_scheme(document: Json) -> Literal["never", "first", "always", "fragment"]:
    if any(step.get("type") == "Prepend" for step in steps(document.get("normalizer"))):
        return "fragment"
    for step in (*steps(document.get("piece_normalizer")), *steps(document.get("pre_tokenizer"))):
        if step.get("type") == "Metaspace" and step.get("add_prefix_space") is not False:
            scheme = step.get("prepend_scheme", step.get("prepend"))
            return "never" if scheme == "never" else "first" if scheme == "first" else "always"
        if step.get("type") == "ByteLevel" and step.get("add_prefix_space"):
            return "always"
    return "never"


def read_while_loading(source: Blob | Folder, read: Callable[[], Artifact]) -> Artifact:
    """Has the library load a big tokenizer.json in its child process, while `read` parses the same bytes here.

    Loading is the longest step of a run, and this puts it on a second core.
    """
    try:
        file = source.open(_FILE_NAME) if isinstance(source, Folder) else source
        is_json = file.local_path is not None and file.local_path.name == _FILE_NAME
        content = file.read(0, file.size) if is_json and MIB < file.size < _LARGEST_PRELOADED_JSON else None
    except ReadError:
        content = None  # `read` reports it
    started = _start(content) if content else None
    artifact = read()
    if started and content == _bytes_as_saved(artifact.main):
        artifact.main.memo.share(_started, started)
    return artifact


def _bytes_as_saved(artifact: Artifact) -> bytes | None:
    """The bytes that were parsed, if they are a tokenizer.json in a form that the library reads."""
    source = artifact.source
    if artifact.format is Format.TOKENIZER_JSON and isinstance(source, FileBlob) and not artifact.quirks:
        return source.read(0, source.size)
    return None


@memoized
def _started(artifact: Artifact) -> BoundedEncoder:
    import orjson

    try:
        return _start(_bytes_as_saved(artifact) or orjson.dumps(artifact.content))
    except orjson.JSONEncodeError as error:
        raise EncodeError(f"it is not standard JSON: {error}") from error


def _start(content: bytes) -> BoundedEncoder:
    """The child gets bytes and never a path: it may have to load them again after the file has changed."""
    return BoundedEncoder("tokenizers", _FACTORY, content, size=len(content))
