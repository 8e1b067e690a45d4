"""A folder as transformers loads it.

The ids are those of the main tokenizer file as written. The side files supply roles, flags, stops and templates.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar

from tokcheck.knowledge.history import HOSTS
from tokcheck.knowledge.transformers import (
    ALWAYS_ADDED,
    FAIRSEQ_CLASSES,
    FIM_NAMES,
)
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.edit import Edit
from tokcheck.model.setting import ENDS, ROLES, End, Location, Role, Setting
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.readers.safetensors import weights_of
from tokcheck.runtimes.child.encoders import RemoteEncoder, child_of, runtime_name
from tokcheck.runtimes.network.config import ModelConfig, Origin
from tokcheck.runtimes.network.layout import Layout
from tokcheck.runtimes.network.tensors import StoredTensor
from tokcheck.runtimes.purpose import Purpose, purpose_by_card, refined
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.runtime import (
    ChatFacet,
    Decoder,
    Encoder,
    Model,
    NetworkFacet,
    PairEncoder,
    RealLibrary,
    Resaved,
    Runtime,
    TokenizerFacet,
    View,
)
from tokcheck.runtimes.sentencepiece.runtime import can_take_fairseq_offset, numbered_like, with_fairseq_offset
from tokcheck.runtimes.transformers.class_rebuild import rebuilt
from tokcheck.runtimes.transformers.classes import default_flags, default_tokens, is_written_out, tokenizer_class
from tokcheck.runtimes.transformers.config import folder_config, purpose_by_configs
from tokcheck.runtimes.transformers.decoding import FolderDecoder
from tokcheck.runtimes.transformers.effective_config import origin_of
from tokcheck.runtimes.transformers.embedding import embedding_rows
from tokcheck.runtimes.transformers.hidden import hidden_parts
from tokcheck.runtimes.transformers.hosts import views_of
from tokcheck.runtimes.transformers.side_tokens import encoder_with_side_tokens, with_side_tokens
from tokcheck.runtimes.transformers.tensors import embedding_tensor, folder_layout, folder_tensors

T = TypeVar("T")
TokenId = Setting[int | None]
_CLASS_LOCATION = Location("tokenizer_class", names.TOKENIZER_CONFIG)
_REAL_LIBRARY = RealLibrary("transformers", "transformers", "transformers")
_TRAINED_NOTE = "transformers 5 saved this, and gives these ids for the base too: it builds the pipeline from its class"
_MLX_NOTE = "mlx-lm gives these ids for the reference too, since transformers 5 builds the pipeline from its class"
# Where configs describe a tower for pictures: in transformers, and in the code of Phi, Qwen-VL, LLaVA and Molmo.
_VISION_KEYS = ("vision_config", "img_processor", "visual", "mm_vision_tower", "vision_tower_cfg", "vit_config")


class FolderNetwork(NetworkFacet):
    def config(self) -> ModelConfig | None:
        return folder_config(self.model.artifact)

    def origin(self) -> Origin | None:
        return origin_of(self.model.artifact)

    def setting_edits(self, location: Location, value: float | str) -> list[Edit]:
        return [Edit("key", value, location.edit_key)]

    def tensors(self) -> Iterable[StoredTensor]:
        return folder_tensors(self.model.artifact)

    def lacks_shards(self) -> bool:
        return bool(weights_of(self.model.artifact).unreadable)

    def layout(self) -> Layout | None:
        return folder_layout(self.model.artifact)

    def has_vision(self) -> bool | None:
        config = self.model.artifact.document(names.CONFIG)
        sections = [config, *(value for value in config.values() if isinstance(value, Mapping))]
        return any(section.get(key) for section in sections for key in _VISION_KEYS) if config else None

    def embedding_name(self) -> str | None:
        return tensor.name if (tensor := embedding_tensor(self.model.artifact)) else None

    def embedding_rows(self) -> Setting[int] | None:
        return embedding_rows(self.model.artifact)


class FolderChat(ChatFacet):
    @property
    def renderer_name(self) -> str:
        return "transformers"

    def template_variables(self) -> dict[str, str]:
        extra = self.model.artifact.document(names.TOKENIZER_CONFIG).get("extra_special_tokens")
        found = {key: claims.token_text(value) for key, value in extra.items()} if isinstance(extra, Mapping) else {}
        found |= {f"{role}_token": _named_token(self.model, role) for role in claims.NAMED_ROLES}
        return {key: text for key, text in found.items() if text}


class FolderTokenizer(TokenizerFacet):
    @property
    def _main(self) -> Model:
        """The main tokenizer file, loaded alone."""
        return resolve(self.model.artifact.main)

    def encoder(self) -> Encoder:
        return self._main.encoder if is_written_out(self.model.artifact) else encoder_with_side_tokens(self.model)

    def decoder(self) -> Decoder:
        return FolderDecoder(
            self.model, self._main.decoder if is_written_out(self.model.artifact) else child_of(self.model.encoder)
        )

    def decoding_settings(self) -> Mapping[Location, Any]:
        stated = self._main.tokenizer.decoding_settings() if is_written_out(self.model.artifact) else {}
        return {Location(place.key, self.model.artifact.main_file): value for place, value in stated.items()}

    def pair_encoder(self) -> PairEncoder | None:
        """Without a tokenizer.json, only the class's code knows how to join two texts."""
        return self._main.tokenizer.pair_encoder() if is_written_out(self.model.artifact) else None

    def start_loading(self) -> None:
        self._main.runtime.tokenizer(self.model).start_loading()


class Transformers(Runtime):
    """Encodes with the library of the folder's main tokenizer file, and takes that library's name and traits."""

    tokenizer: Callable[[Model], TokenizerFacet] = FolderTokenizer
    chat = FolderChat
    network = FolderNetwork
    real_library = _REAL_LIBRARY

    def __init__(self, main: Model) -> None:
        """`main` is that file, loaded alone."""
        self._main = main
        self.library, self.traits = main.runtime.library, replace(main.traits, states_eos_apart=True)

    @property
    def name(self) -> str:
        return self._main.runtime.name

    @classmethod
    def accepts(cls, artifact: Artifact) -> bool:
        return artifact.format is Format.FOLDER

    @classmethod
    def load(cls, artifact: Artifact) -> Model:
        main = resolve(artifact.main)
        if tokenizer_class(artifact) in FAIRSEQ_CLASSES and can_take_fairseq_offset(main):
            main = with_fairseq_offset(main)
        model = replace(
            main,
            artifact=artifact,
            runtime=cls(main),
            ids={role: _in_main_file(found, artifact) for role, found in main.ids.items()},
            side_tokens={claim.value["id"]: claim.value["content"] for claim in claims.added_token_claims(artifact)},
            hidden=hidden_parts(artifact),
        )
        model = replace(model, add_bos=_flag(model, "bos"), add_eos=_flag(model, "eos"))
        if not is_written_out(artifact):
            model = with_side_tokens(model, [found.value for found in _named_roles(model).values()])
        model = replace(model, ids=_named_roles(model) | _infill_roles(model))
        return replace(model, stops=_stops(model), templates=_templates(artifact))

    def run_for_real(self, model: Model, path: str) -> Model:
        return replace(model, runtime=_RealTransformers(self._main, path), refusals=())

    def purpose(self, model: Model) -> Setting[Purpose]:
        # config.json's `_name_or_path` will not do for the name: in a fine-tune it names the ancestor.
        return refined(purpose_by_configs(model.artifact), purpose_by_card(model.artifact), PurePath(model.path).name)

    def programs(self, model: Model) -> Sequence[str]:
        flavour = model.config.flavour if model.config else "transformers"
        if model.artifact.adapter:
            return ("transformers",)
        if flavour != "transformers":
            return ("mlx-lm",) if flavour == "mlx" else ()
        return "transformers", *HOSTS

    def views(self, model: Model) -> Mapping[str, View]:
        return views_of(model)

    def resaved(self, model: Model, source: Model) -> Resaved | None:
        # mlx-lm loads and saves a tokenizer through transformers 5, which alone writes `backend`.
        if model.config and model.config.flavour == "mlx" and (as_run := rebuilt(source.artifact)):
            return Resaved(as_run, _MLX_NOTE)
        is_from_5 = "backend" in model.artifact.document(names.TOKENIZER_CONFIG)
        if is_from_5 and source.artifact.format is Format.FOLDER and (as_run := rebuilt(source.artifact)):
            return Resaved(as_run, _TRAINED_NOTE, may_be_trained=True)
        return None

    def lined_up(self, model: Model, other: Model) -> Model:
        return numbered_like(model, other)


class _RealTokenizer(FolderTokenizer):
    def __init__(self, remote: RemoteEncoder, model: Model) -> None:
        super().__init__(model)
        self._remote = remote

    def encoder(self) -> Encoder:
        return self._remote

    def decoder(self) -> Decoder:
        return self._remote

    def pair_encoder(self) -> PairEncoder | None:
        return self._remote


class _RealTransformers(Transformers):
    def __init__(self, main: Model, path: str) -> None:
        super().__init__(main)
        self.traits = replace(self.traits, is_opaque=True)
        remote = RemoteEncoder(_REAL_LIBRARY, "tokcheck.runtimes.child.libraries:RealTransformers", path)
        self.tokenizer = partial(_RealTokenizer, remote)

    @property
    def name(self) -> str:
        return runtime_name(_REAL_LIBRARY.package)


def _in_main_file(found: Setting[T], folder: Artifact) -> Setting[T]:
    return replace(found, location=Location(found.location.key, folder.main_file))


def _named_token(model: Model, role: Role) -> str | None:
    """The text that a template gets for a role.

    The tokenizer ignores the ids in the model's configs, and uses a stated name even if the vocabulary lacks it.
    """
    found = model.ids.get(role)
    if found is None or found.location.file in (names.CONFIG, names.GENERATION_CONFIG):
        return None
    stated = (claim.value for claim in claims.name_claims(model.artifact, role) if claim.location == found.location)
    return next(stated, model.text_of(found.value))


def _named_roles(model: Model) -> dict[Role, TokenId]:
    roles = {role: found for role in claims.NAMED_ROLES if (found := _role(model, role))}
    if model.pipeline.algorithm == "wordpiece":
        # GGUF stores CLS and SEP as BOS and EOS, and they are what the post-processor adds.
        roles.update({role: model.ids[role] for role in ENDS if role in model.ids})
    return roles


def _infill_roles(model: Model) -> dict[Role, TokenId]:
    roles: dict[Role, TokenId] = {}
    whole = {model.vocab.texts[token_id]: token_id for token_id in model.whole_ids}
    for role in ROLES:
        if found_ids := [whole[text] for text in FIM_NAMES.get(role, ()) if text in whole]:
            roles[role] = Setting(found_ids[0], model.locate("kinds"), "name", tuple(found_ids[1:]))
    return roles


def _role(model: Model, role: Role) -> TokenId | None:
    folder = model.artifact
    named = claims.name_claims(folder, role)
    if "added_tokens_decoder" not in folder.document(names.TOKENIZER_CONFIG):
        named.reverse()  # without that key, transformers reads special_tokens_map.json and lets it win
    stated: list[TokenId] = [Setting(_find(model, claim.value), claim.location) for claim in named]
    default = default_tokens(folder).get(role)
    if not named and (default_id := _find(model, default)) is not None:
        stated.append(Setting(default_id, _CLASS_LOCATION, "default"))
    if role in model.ids and (role == "unk" or folder.main.format is not Format.SENTENCEPIECE or not stated):
        # What the library really emits outranks what the configs call it.
        stated.insert(0 if role == "unk" or not any(s.value is not None for s in stated) else 1, model.ids[role])
    stated += [Setting(i, claim.location) for claim in claims.id_claims(folder, role) for i in claim.value]
    if not stated:
        return None
    others = dict.fromkeys(setting.value for setting in stated[1:] if setting.value != stated[0].value)
    return replace(stated[0], alternatives=tuple(others))


def _find(model: Model, text: str | None) -> int | None:
    if text is None:
        return None
    texts = model.vocab.texts
    return next((i for i in model.whole_ids if texts[i] == text), None) or model.vocab.find(text)


def _flag(model: Model, role: End) -> Setting[bool] | None:
    """Whether BOS or EOS is added. transformers 5 follows the post-processor, and some classes in 4 the flags."""
    folder, written = model.artifact, model.flag(role)
    if not is_written_out(folder) and tokenizer_class(folder) in ALWAYS_ADDED:
        return Setting(role in ALWAYS_ADDED[tokenizer_class(folder)], _CLASS_LOCATION, "default")
    claim = claims.flag_claim(folder, f"add_{role}_token")
    if claims.own_tokenizer_class(folder) and not (written and written.value):
        # The class may add the token in its code, so only a stated flag says anything.
        return Setting(claim.value, claim.location) if claim else None
    class_default = default_flags(folder).get(role)
    if written is not None and (written.value or is_written_out(folder) or not claim):
        version_4 = written.value if class_default is None else claim.value if claim else class_default
        others = () if version_4 == written.value else (version_4,)
        return Setting(written.value, Location(written.location.key, folder.main_file), alternatives=others)
    if claim:
        return Setting(claim.value, claim.location)
    if class_default is None:
        return None
    return Setting(False, Location("", names.TOKENIZER_CONFIG), "default", (True,) if class_default else ())


def _stops(model: Model) -> dict[int, Setting[int]] | None:
    """`generate` reads generation_config.json, else config.json. With neither, callers use the tokenizer's EOS."""
    if found := claims.id_claims(model.artifact, "eos"):
        return {token_id: Setting(token_id, found[0].location) for token_id in found[0].value}
    eos = model.ids.get("eos")
    return {eos.value: Setting(eos.value, eos.location)} if eos and eos.value is not None else None


def _templates(folder: Artifact) -> dict[str, Setting[str]] | None:
    """Template files hide the inline templates. Of those, a processor and the converter prefer chat_template.json."""
    found = claims.template_claims(folder)
    inline = [names.TOKENIZER_CONFIG, names.TEMPLATE_JSON]
    if _has_processor(folder):
        inline.reverse()
    for wanted in (lambda file: file.endswith(".jinja"), inline[0].__eq__, inline[1].__eq__):
        if chosen := {name: Setting(claim.value, claim.location) for name, claim in found if wanted(claim.file)}:
            return chosen
    return {} if names.TOKENIZER_CONFIG in folder.documents else None


def _has_processor(folder: Artifact) -> bool:
    """A folder of the tokenizer's files alone may show its processor only by a template that takes pictures."""
    if any(file in folder.documents for file in names.PROCESSOR_CONFIGS):
        return True
    if "processor_class" in folder.document(names.TOKENIZER_CONFIG):
        return True
    if not folder.document(names.CONFIG).keys().isdisjoint(("vision_config", "audio_config")):
        return True
    template = str(folder.document(names.TEMPLATE_JSON).get("chat_template"))
    return "image" in template or "audio" in template
