"""The ids that a running server gives, against those of the other side."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.probes.for_server import most_probes
from tokcheck.compare.probes.from_tokens import is_text, spread, token_probes
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.decoding.samples import shown
from tokcheck.compare.rules.llamacpp.pre_fit import as_gguf, best_fit, splitting_probes, whole_word_probes
from tokcheck.compare.rules.pipeline.spaces import who_puts
from tokcheck.compare.rules.servers.causes import TOKENIZER, IdCause, causes_in, server_on_one_side
from tokcheck.model.display import count, listing, quote
from tokcheck.model.gguf import FLAG_KEYS, PRE_KEY
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.servers.runtime import server_of

_NEEDS = [server_on_one_side, needs.encoder]
_IDS_A_REQUEST = 4096
_TEXTS_TO_NAME_A_SPLIT = 64
_FEW = 4


def _differing(comparison: Comparison, *wanted: IdCause) -> list[str]:
    return [text for text in comparison.differing() if causes_in(comparison).of(text) in wanted]


def _fault(comparison: Comparison, message: str, texts: list[str], *causes: IdCause, advice: str = "") -> Fault:
    server = server_of(comparison.candidate)
    return Fault(
        message,
        comparison.candidate.locate("tokens"),
        help=advice or (server.advice.tokenizer if server else "compare it with the files that the server has loaded"),
        evidence={"probes": len(texts)},
        subjects=[TOKENIZER],
        probes=texts,
        workaround=lambda text: () if causes_in(comparison).of(text) in causes else (text,),
        assumes_complete=True,
        advises_server=True,
    )


def _override(comparison: Comparison, key: str, value: bool | str) -> str:
    server = server_of(comparison.candidate)
    return server.override(key, value) if server else ""


@rule(Stage.TABLE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_tokens_differ(comparison: Comparison) -> Iterator[Fault]:
    """A server that does not list its tokens decodes an id to another text than the reference does.

    Harm: the model reads and writes one word for another. Every ordinary token is decoded, thousands in a request.
    Example: vLLM started with another model's `--tokenizer`.
    Fix: none automatic. Give the server the source's tokenizer.
    """
    reference, candidate = comparison.reference, comparison.candidate
    if reference.shows("tokens") == candidate.shows("tokens"):
        return
    vocab = reference.vocab
    ids = [i for i in vocab.ids_of(Kind.NORMAL) if is_text(vocab.meaning(i)) and not vocab.is_placeholder(i)]

    def differ(runs: Sequence[Sequence[int]]) -> list[bool]:
        pairs = zip(*(model.decode_many(runs, streamed=True) for model in (reference, candidate)), strict=True)
        return [isinstance(one, str) and _letters(one) != _letters(other) for one, other in pairs]

    runs = [ids[start : start + _IDS_A_REQUEST] for start in range(0, len(ids), _IDS_A_REQUEST)]
    wrong = [run for run, differs in zip(runs, differ(runs), strict=True) if differs]
    if not wrong:
        return
    run = wrong[0]
    while len(run) > 1:
        run = run[: len(run) // 2] if differ([run[: len(run) // 2]])[0] else run[len(run) // 2 :]
    if not differ([run])[0]:
        raise UncheckedError("a long run of ids is decoded differently, but tokcheck could not find which id causes it")
    expected, found = (shown(model.decode_many([run], streamed=True)[0]) for model in (reference, candidate))
    message = f"the model will take one word for another: id {run[0]} is {found} here, and {expected} in the reference"
    fault = _fault(comparison, message, token_probes(vocab, run))
    extent = f"{len(wrong)} of {count(runs, 'run')} of up to {_IDS_A_REQUEST:,} ids are decoded differently"
    yield replace(fault, notes=[extent], evidence={"id": run[0]}, workaround=None, verdict="different")


def _letters(text: str | Failed) -> str | None:
    """Decoders have habits with spaces, and `decoding-mismatch` judges those."""
    return None if isinstance(text, Failed) else "".join(text.split()).replace("##", "")


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_marker_split(comparison: Comparison) -> Iterator[Fault]:
    """A server does not recognise a special or added token of the reference.

    Harm: the model sees spelled-out text where it was trained on one token.
    Example: a served GGUF in which `<|im_start|>` is typed NORMAL.
    Fix: none automatic. Repair the served files, or give the server the source's tokenizer.
    """
    _add_splitting_probes(comparison)
    if texts := _differing(comparison, IdCause.MARKER):
        markers = listing(map(comparison.reference.describe, sorted(causes_in(comparison).unmatched)))
        fault = _fault(comparison, f"prompts will hold {markers} in pieces, not as one token", texts, IdCause.MARKER)
        yield replace(fault, subjects=[TOKENIZER, "served markers"])


def _add_splitting_probes(comparison: Comparison) -> None:
    """Adds the thousands of texts that tell similar `pre` names apart, where they cost only a few requests."""
    reference, candidate = comparison.reference, comparison.candidate
    is_cheap = most_probes(reference, candidate) is None and candidate.traits.has_fixed_pipelines
    if is_cheap and (needs.is_byte_level_json(reference) or reference.needs_pre):
        comparison.add_probes(splitting_probes(reference, (), whole_word_probes(reference)))


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_space_prefix(comparison: Comparison) -> Iterator[Fault]:
    """A server puts a space before the text and the reference does not, or the other way round.

    Harm: the first word of every prompt, and of every turn, gains or loses a leading space, and so gets another id.
    Example: llama-server with `--override-kv tokenizer.ggml.add_space_prefix=bool:false` on Llama 2.
    Fix: none automatic. The help names the flag.
    """
    if texts := _differing(comparison, IdCause.PREFIX):
        adds = causes_in(comparison).adds_prefix
        message = f"the first word gets another id: {who_puts('a space before the text', bool(adds))}"
        advice = _override(comparison, FLAG_KEYS["add_space_prefix"], not adds)
        yield _fault(comparison, message, texts, IdCause.PREFIX, advice=advice)


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_pre_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A server that runs llama.cpp splits text by another pre-tokenizer than the one that fits the reference.

    Harm: numbers, code and some words get other ids than in training, which quietly costs accuracy.
    Example: Llama 3 served from a GGUF without `tokenizer.ggml.pre`.
    Fix: none automatic. The help names the flag and the value that fits.
    """
    reference, candidate = comparison.reference, comparison.candidate
    texts = _differing(comparison, IdCause.CUTS) if reference.vocab.spelling is Spelling.BYTE_LEVEL else []
    if not texts or not (fit := causes_in(comparison).fit):
        return
    plain = [text for text in texts if set(reference.whole_ids).isdisjoint(reference.encode(text) or ())]
    acts_as = plain and best_fit(candidate, as_gguf(reference), spread(plain, _TEXTS_TO_NAME_A_SPLIT), every_name=False)
    if not acts_as or acts_as.failures:
        return  # no name explains it, so the merges may be the cause
    message = (
        f"text will be split differently: the server acts like the pre-tokenizer {quote(acts_as.names[0])}, "
        f"and `{fit.names[0]}` fits the reference"
    )
    fault = _fault(comparison, message, texts, IdCause.CUTS, advice=_override(comparison, PRE_KEY, fit.names[0]))
    # Where no name is exact, the server's may be nearly as good as the best.
    is_close = fit.failures and len(texts) <= _FEW * max(len(fit.failures), 1)
    yield replace(fault, severity="warning" if is_close else "error", notes=[f"{count(texts, 'probe')} get other ids"])


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_ids_differ(comparison: Comparison) -> Iterator[Fault]:
    """A server gives a text other ids than the reference, and no other rule says why.

    Harm: the model sees ids that it was not trained on.
    Example: another tokenizer, lost merges or scores, or a build with a fault of its own.
    Fix: none automatic. Compare the served files themselves, which shows their settings too.
    """
    if texts := _differing(comparison, IdCause.CUTS, IdCause.OTHER):
        message = f"{len(texts):,} of {count(comparison.probe_count, 'probe')} get other ids than in the reference"
        if causes_in(comparison).is_foreign:
            message += ", even plain English: this is another tokenizer"
        yield _fault(comparison, message, texts, IdCause.CUTS, IdCause.OTHER)
    for server in filter(None, map(server_of, comparison.sides.values())):
        if server.unconfirmed:
            raise UncheckedError(
                f"the ids come from the server's token list, not its answers, since {server.unconfirmed}"
            )


@rule(Stage.PIPELINE, reads=["ids"], effect="encodes", needs=_NEEDS)
def server_tokenizer_limit(comparison: Comparison) -> Iterator[Fault]:
    """A server gives some texts other ids, as a healthy server of its kind does.

    Harm: usually small. It concerns spaces beside special tokens, characters that the reference normalizes, and
    patterns that the server's library approximates.
    Example: Qwen's NFC step, which llama.cpp does not apply.
    Fix: none. No flag changes it.
    """
    if texts := _differing(comparison, IdCause.LIMIT):
        extent = f"{len(texts):,} of {count(comparison.probe_count, 'probe')}"
        message = f"{extent} get other ids, as they do on any server that uses this library"
        advice = "measure the effect on your own text with --corpus"
        fault = _fault(comparison, message, texts, IdCause.LIMIT, advice=advice)
        yield replace(fault, severity="warning", blame="runtime", subjects=["served limit"])
