"""What llama.cpp makes of a GGUF's tokenizer keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokcheck.knowledge.gguf_keys import CHARSMAP_KEY, PREPEND_SCHEME_KEY, SUPPRESS_KEY, SWITCH_KEYS, TYPE_COUNT_KEY
from tokcheck.knowledge.llamacpp import MODELS, REVISION, UNKNOWN_MODEL, TokenizerModel
from tokcheck.knowledge.llamacpp_pre import PRE_TOKENIZERS, PreTokenizer
from tokcheck.model.charsmap import Charsmap
from tokcheck.model.errors import EncodeError
from tokcheck.model.gguf import MERGES_KEY, MODEL_KEY, PRE_KEY, ROLE_KEYS, Field, GgufType, Metadata
from tokcheck.model.setting import ENDS, Origin, Role, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.llamacpp.vocab.keys import KeyReader
from tokcheck.runtimes.llamacpp.vocab.special_ids import SpecialIds, stripping
from tokcheck.runtimes.llamacpp.vocab.token_table import TokenTable, check_byte_tokens, read_table
from tokcheck.runtimes.runtime import Refusal


@dataclass(frozen=True, repr=False)
class LlamaVocab:
    """A vocabulary as llama.cpp holds it, after its defaults and overrides.

    If there are `refusals`, llama.cpp would not load the file, and this is the best reading of it that we can give.
    """

    model: str
    pre: str | None  # as the file declares it
    pre_tokenizer: PreTokenizer | None  # the one in effect; None unless the algorithm is BPE
    algorithm: str  # spm, bpe, wpm, ugm, rwkv, plamo, test, none or unknown
    spelling: Spelling
    texts: Sequence[str]
    index: dict[str, int]
    declared_kinds: bytes  # the token types in the file
    kinds: bytes  # the types after llama.cpp has overridden some
    scores: Sequence[float] | None
    merges: Sequence[str] | None  # read for BPE only
    ids: dict[Role, int | None]
    id_origins: dict[Role, Origin]  # only for roles that have an id
    # What encoding really does. WordPiece ends a text with `sep`, every other algorithm with `eos`.
    add_bos: bool
    add_eos: bool
    add_sep: bool
    add_space_prefix: bool
    ignore_merges: bool
    clean_spaces: bool
    stops: dict[int, Setting[int]]
    lstrip: frozenset[int]  # the tokens that swallow the white space before them
    rstrip: frozenset[int]  # and after them
    # Tokens whose names fit the same infill role. Which of them becomes a control token varies from build to build.
    build_dependent: frozenset[int]
    options: Options
    refusals: tuple[Refusal, ...]
    metadata: Metadata = field(compare=False)
    table: TokenTable = field(compare=False)

    def with_pre(self, name: str) -> LlamaVocab:
        """The same file under another `pre` name. Its token table is not loaded again."""
        return load_vocab({**self.metadata, PRE_KEY: Field(GgufType.STRING, name)}, self.table)

    def unknown_id(self) -> int:
        """The id for text that no token covers."""
        token_id = self.ids["unk"]
        if token_id is None:
            raise EncodeError("llama.cpp gives this text the invalid id -1: it needs an unknown token, and none is set")
        return token_id


def load_vocab(metadata: Metadata, table: TokenTable | None = None) -> LlamaVocab:
    """Pass `table` if the same tokens, types and scores have been loaded already, to save reading them again."""
    keys = KeyReader(metadata)
    name, model = _read_model(keys)
    declared_pre = keys.string(PRE_KEY)
    if model.algorithm == "none":
        # For a file that says it has no tokenizer, llama.cpp reads none of the other keys.
        keys.metadata, table = {}, TokenTable([], {}, b"", None)
    table = table or read_table(metadata)
    keys.refusals += table.refusals
    pre = _effective_pre(keys, name, declared_pre) if model.algorithm == "bpe" else None
    pre_tokenizer = PRE_TOKENIZERS[pre] if pre else None
    merges = _read_merges(keys, pre) if pre else None
    options = read_options(keys, model, pre)
    special = SpecialIds(keys, table, _default_ids(model, pre_tokenizer), pre)
    kinds = bytes(special.kinds)
    check_byte_tokens(keys, model.algorithm, table.texts, table.kinds, kinds)
    lstrip, rstrip = stripping(keys, table.index, kinds, declared_pre or "")
    added = _added_roles(keys, model.algorithm, options, special.ids)
    return LlamaVocab(
        model=name,
        pre=declared_pre,
        pre_tokenizer=pre_tokenizer,
        algorithm=model.algorithm,
        spelling=pre_tokenizer.spelling if pre_tokenizer else _spelling(model, table),
        texts=table.texts,
        index=table.index,
        declared_kinds=table.kinds,
        kinds=kinds,
        scores=table.scores,
        merges=merges,
        ids=special.ids,
        id_origins=special.origins,
        add_bos="bos" in added,
        add_eos="eos" in added,
        add_sep="sep" in added,
        add_space_prefix=_adds_space_prefix(model.algorithm, options),
        ignore_merges=pre_tokenizer is not None and pre_tokenizer.ignore_merges,
        clean_spaces=options.clean_spaces,
        stops=special.stops,
        lstrip=lstrip,
        rstrip=rstrip,
        build_dependent=frozenset(special.build_dependent),
        options=options,
        refusals=tuple(keys.refusals),
        metadata=metadata,
        table=table,
    )


def _read_model(keys: KeyReader) -> tuple[str, TokenizerModel]:
    keys.require(MODEL_KEY)
    name = keys.string(MODEL_KEY)
    if name is not None and name not in MODELS:
        keys.refuse("unknown-model", MODEL_KEY, f"llama.cpp {REVISION} knows no tokenizer model {name!r}")
    return name or "", MODELS.get(name or "", UNKNOWN_MODEL)


def _effective_pre(keys: KeyReader, model_name: str, declared: str | None) -> str:
    name = "gemma4" if model_name == "gemma4" else declared or "default"
    if name in PRE_TOKENIZERS:
        return name
    keys.refuse("unknown-pre", PRE_KEY, f"llama.cpp {REVISION} knows no pre-tokenizer {name!r}")
    return "default"


def _read_merges(keys: KeyReader, pre: str) -> list[str] | None:
    if pre != "kimi-k2":
        keys.require(MERGES_KEY)
    return keys.strings(MERGES_KEY)


def _default_ids(model: TokenizerModel, pre_tokenizer: PreTokenizer | None) -> dict[Role, int]:
    keeps_bos = pre_tokenizer is None or pre_tokenizer.has_default_bos
    return {role: token_id for role, token_id in model.default_ids.items() if keeps_bos or role != "bos"}


def _spelling(model: TokenizerModel, table: TokenTable) -> Spelling:
    """For a model name that llama.cpp does not know, it is guessed from the tokens."""
    if model is not UNKNOWN_MODEL:
        return model.spelling
    if "Ġt" in table.index:
        return Spelling.BYTE_LEVEL
    return Spelling.METASPACE if "▁" in table.index else Spelling.PLAIN


def _added_roles(keys: KeyReader, algorithm: str, options: Options, ids: dict[Role, int | None]) -> list[Role]:
    """The roles whose tokens llama.cpp adds to every prompt."""
    roles: list[Role]
    if algorithm == "wpm":
        roles = ["bos", "sep"]
    elif algorithm in ("rwkv", "test"):
        roles = []
    else:
        roles = [end for end, is_added in zip(ENDS, (options.add_bos, options.add_eos), strict=True) if is_added]
    for role in roles:
        if ids[role] is None:
            keys.refuse("no-id", ROLE_KEYS[role], f"the {role} token is added to every prompt, but it has no id")
    return roles


def _adds_space_prefix(algorithm: str, options: Options) -> bool:
    if algorithm == "ugm":
        return options.add_space_prefix or options.remove_extra_whitespaces
    return algorithm == "spm" and options.add_space_prefix


@dataclass(frozen=True)
class Options:
    """The switches of a vocabulary, as llama.cpp holds them. Not every algorithm obeys every one."""

    add_bos: bool = False
    add_eos: bool = False
    add_sep: bool = False
    add_space_prefix: bool = False
    clean_spaces: bool = False
    remove_extra_whitespaces: bool = False
    dna_auto_tags: bool = False
    nfc: bool = False
    lowercase: bool = False
    strip_accents: bool = False
    prepend_first: bool = False  # BPE puts a metaspace before the first fragment of a text
    charsmap: bytes = b""


def read_options(keys: KeyReader, model: TokenizerModel, pre: str | None) -> Options:
    """`pre` is the name in effect, which must be a known one. It is None unless the algorithm is BPE."""
    defaults = dict.fromkeys(model.default_flags, True) | {"lowercase": pre != "whitespace"}
    pre_tokenizer = PRE_TOKENIZERS.get(pre or "")
    if pre_tokenizer is not None:
        defaults |= {
            "add_bos": pre_tokenizer.add_bos,
            "add_sep": pre_tokenizer.add_sep,
            "clean_spaces": pre_tokenizer.clean_spaces,
        }
    switches: dict[str, bool] = {}
    for name, key in SWITCH_KEYS.items():
        switches[name] = keys.flag(key, switches["lowercase"] if name == "strip_accents" else defaults.get(name, False))
    switches["add_bos"] |= pre_tokenizer is not None and pre_tokenizer.forces_bos
    # The values of these two do not affect encoding, but llama.cpp refuses a file in which they have the wrong type.
    keys.field(TYPE_COUNT_KEY)
    keys.field(SUPPRESS_KEY)
    return Options(
        **switches,
        prepend_first=_prepends_first(keys, model.algorithm),
        charsmap=_charsmap(keys) if model.algorithm == "ugm" else b"",
    )


def _prepends_first(keys: KeyReader, algorithm: str) -> bool:
    scheme = keys.string(PREPEND_SCHEME_KEY)
    if scheme not in (None, "never", "first", "always"):
        keys.refuse("bad-value", PREPEND_SCHEME_KEY, f"the prepend scheme {scheme!r} is not never, first or always")
    elif algorithm == "bpe" and scheme == "always":
        keys.refuse("bad-value", PREPEND_SCHEME_KEY, "the prepend scheme 'always' is not supported with BPE")
    return algorithm == "bpe" and scheme == "first"


def _charsmap(keys: KeyReader) -> bytes:
    values = keys.numbers(CHARSMAP_KEY)
    if values is None or not all(isinstance(value, int) for value in values[:1]):
        return b""
    try:
        blob = bytes(values)
    except ValueError:
        blob = bytes(value & 0xFF for value in values)
    try:
        # llama.cpp encodes a newline while it loads.
        Charsmap(blob).replacement(b"\n", 0)
    except EncodeError as error:
        keys.refuse("bad-value", CHARSMAP_KEY, str(error))
    return blob
