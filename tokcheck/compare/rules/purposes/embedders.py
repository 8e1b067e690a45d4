"""An embedder has the token that it pools on, its pooling and its prompts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.llamacpp.carried import pooling_of
from tokcheck.compare.rules.purposes.basis import as_sure_as_its_purpose
from tokcheck.knowledge.gguf_keys import POOLINGS
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.display import listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.report import Severity
from tokcheck.model.setting import ENDS, End, Location
from tokcheck.model.vocab import SPECIAL_KINDS
from tokcheck.readers.folder import MODULES, PROMPTS_CONFIG, SENTENCE_CONFIG, makes_embeddings
from tokcheck.runtimes.runtime import Model

_POOLED_END: dict[int, End] = {POOLINGS["cls"]: "bos", POOLINGS["lasttoken"]: "eos"}
# T5 has no BOS, although a config may name its padding token as one.
_OPENERS = ("<s>", "[CLS]")
_DEFAULT_PROMPT = "default_prompt_name"


@rule(
    Stage.IDS,
    reads=["keys", "ids"],
    effect="encodes",
    fix="sometimes",
    uses=["files", "settings", "tokens", "bos", "eos"],
    needs=[needs.EMBEDDER, needs.encoder],
)
def pooled_token_missing(model: Model) -> Iterator[Fault]:
    """An embedding model does not get the special token whose vector stands for the text.

    Harm: with CLS pooling the vector is that of the text's first piece, which is an error. With last-token pooling it
    is a warning, since some such models are trained without an EOS. So it is for any encoder without its BOS.
    Example: an old GGUF of XLM-R with no `add_bos_token`, so that no `<s>` comes first.
    Fix: add the token (unsafe). An encoder gets the one that closes its text too.
    """
    plain, wrapped = model.encode("a"), model.encode("a", add_special=True)
    if not plain or not wrapped:
        return
    is_added = {"bos": wrapped[: len(plain)] != plain, "eos": wrapped[-len(plain) :] != plain}
    lacking = [end for end in ENDS if not is_added[end] and _is_special(model, _token_for(model, end))]
    pooling = pooling_of(model) if model.shows("settings") else None
    pooled = _POOLED_END.get(pooling.value) if pooling else None
    is_encoder = model.pipeline.algorithm in ("unigram", "wordpiece") or pooled == "bos"
    severity: Severity = "error" if pooled == "bos" else "warning"
    if pooled in lacking:
        place = "first" if pooled == "bos" else "last"
        cause = f"pooling reads the {place} token, and {model.describe(_token_for(model, pooled))} is not added"
    elif is_encoder and "bos" in lacking and model.text_of(_token_for(model, "bos")) in _OPENERS:
        cause = f"its BOS, {model.describe(_token_for(model, 'bos'))}, is not added as the first token"
    else:
        return
    ends = lacking if is_encoder else [end for end in lacking if end == pooled]
    flag, switches = model.flag(ends[0]), " and ".join(f"`add_{end}_token`" for end in ends)
    fault = Fault(
        f"sentence vectors {'will' if severity == 'error' else 'may'} be wrong: {cause}",
        flag.location if flag else model.locate("tokens"),
        severity,
        help=f"turn {switches} on, unless the model was trained without",
        subjects=[f"add_{end}" for end in ends],
        edits=[
            Edit("add_bos" if end == "bos" else "add_eos", True, model.text_of(_token_for(model, end)), safe=False)
            for end in ends
        ],
        is_guess=True,
    )
    yield as_sure_as_its_purpose(model, fault)


def _token_for(model: Model, end: End) -> int | None:
    """BERT calls the two CLS and SEP."""
    return model.id_of("cls" if end == "bos" else "sep") if model.id_of(end) is None else model.id_of(end)


def _is_special(model: Model, token_id: int | None) -> bool:
    return token_id is not None and model.vocab.has(token_id) and model.vocab.kinds[token_id] in SPECIAL_KINDS


@rule(
    Stage.WEIGHTS,
    reads=["settings", "absent keys", "files"],
    effect="computes",
    uses=["tensors"],
    needs=[needs.EMBEDDER, needs.GGUF_OR_FOLDER],
    explains_run="in sentence vectors",
)
def pooling_missing(model: Model) -> Iterator[Fault]:
    """An embedding model does not say how its tokens' vectors are pooled.

    Harm: llama-server refuses `/v1/embeddings` unless it is given `--pooling`, and sentence-transformers falls back to
    a pooling of its own choice. It is a note for a folder that sentence-transformers never saved.
    Example: a model that was copied or converted without its modules.json and `1_Pooling` folder.
    Fix: take the pooling from the source, with `tokcheck fix FILE --from SOURCE` for a GGUF.
    """
    artifact, pooling = model.artifact, pooling_of(model)
    if artifact.format is Format.GGUF and pooling and pooling.origin == "default" and model.tensors:
        fault = Fault(
            f"llama-server will refuse `/v1/embeddings`: {quote(pooling.location.key)} is absent",
            pooling.location,
            "warning",
            help="serve it with `--pooling mean`, `cls` or `last`, as its card says, or run `fix --from SOURCE`",
            subjects=["pooling"],
        )
        yield as_sure_as_its_purpose(model, fault)
    elif artifact.format is Format.FOLDER and not makes_embeddings(artifact) and model.tensors:
        was_saved_whole = SENTENCE_CONFIG in artifact.documents or PROMPTS_CONFIG in artifact.documents
        fault = Fault(
            f"sentence-transformers will choose a pooling of its own: there is no {MODULES}",
            MODULES,
            "warning" if was_saved_whole else "note",
            help=f"copy {MODULES} and the `1_Pooling` folder from the source",
            subjects=["pooling"],
            is_guess=True,
        )
        yield as_sure_as_its_purpose(model, fault)


def _prompts_of(folder: Artifact) -> Mapping[str, object]:
    prompts = folder.document(PROMPTS_CONFIG).get("prompts")
    return prompts if isinstance(prompts, Mapping) else {}


def unknown_default_prompt(folder: Artifact) -> Iterator[Fault]:
    """sentence-transformers always has an empty `query` and `document`."""
    name = folder.document(PROMPTS_CONFIG).get(_DEFAULT_PROMPT)
    if isinstance(name, str) and name not in (*_prompts_of(folder), "query", "document"):
        yield Fault(
            f"sentence-transformers will fail, because the default prompt {quote(name)} is not among `prompts`",
            Location(_DEFAULT_PROMPT, PROMPTS_CONFIG),
            help="copy `prompts` from the source, or set the name to null",
            subjects=[_DEFAULT_PROMPT],
        )


@rule(
    Stage.CHAT,
    reads=["files"],
    effect="encodes",
    needs=[needs.of_reference(needs.EMBEDDER), needs.of_reference(needs.FOLDER), needs.of_candidate(needs.GGUF)],
)
def prompts_not_carried(comparison: Comparison) -> Iterator[Fault]:
    """The source of an embedding model puts prompts before its texts, and a GGUF has no place for them.

    Harm: retrieval gets worse unless the client adds them. It is a warning if the source adds one to every text, and
    a note if callers had to ask for them there too.
    Example: `query: ` and `passage: ` in config_sentence_transformers.json.
    Fix: none in the file. Put the prompt before each text that you send.
    """
    source = comparison.reference.artifact
    if prompts := {name: text for name, text in _prompts_of(source).items() if text and isinstance(text, str)}:
        default = source.document(PROMPTS_CONFIG).get(_DEFAULT_PROMPT)
        is_automatic = isinstance(default, str) and default in prompts
        yield Fault(
            f"clients must add the source's prompts themselves: a GGUF has no place for {listing(map(quote, prompts))}",
            Location("prompts", PROMPTS_CONFIG),
            "warning" if is_automatic else "note",
            "runtime",
            help="put the fitting one before each text that you send",
            notes=[f"{quote(name)}: {quote(text, 200)}" for name, text in list(prompts.items())[:4]],
            evidence={"is_shown": True},
            subjects=["prompts"],
            has_remedy=True,
        )
