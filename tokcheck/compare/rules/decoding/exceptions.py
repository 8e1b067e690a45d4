"""The law that a tokenizer which loads also works, without an exception."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.compare.rules.decoding.samples import EVERYDAY, PLAIN, decoder_location, shown
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import Location
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Model

_UNUSUAL = ("", " ", "\n", "\x01", "ꙮ 𓀀", "a" * 120)


@rule(Stage.DECODING, reads=["decoding"], effect="encodes", needs=[needs.encoder])
def runtime_raises(model: Model) -> Iterator[Fault]:
    """The tokenizer loads, and then raises an exception on encoding a text or a pair, or on decoding.

    Harm: a request or a training run fails as soon as such a text comes up. It is a warning for unusual text, and for
    a pair unless the model is an encoder.
    Example: an `unk_token` that is not in the vocabulary fails on the first unknown character.
    Fix: none automatic. The exception says where to look.
    """
    texts, library = [*EVERYDAY, *_UNUSUAL], model.runtime.name
    sequences = dict(zip(texts, model.encode_many(texts), strict=True))
    exceptions = {text: why for text, ids in sequences.items() if ids is None and (why := model.why_fails(text))}
    if exceptions:
        text, why = next(iter(exceptions.items()))
        yield Fault(
            f"{library} fails to encode {quote(text)}, with {shown(Failed(why))}",
            model.locate("tokens"),
            "error" if text in EVERYDAY else "warning",
            help="give the vocabulary its unknown token or all its byte tokens, or copy the source's tokenizer files",
            subjects=["encoding fails", "loading", "byte tokens", "unk", "unexplained"],
        )
    elif encoder := model.tokenizer.pair_encoder():
        single, pair = encoder.encode_pairs([(PLAIN, None), (PLAIN, PLAIN)])
        if failure := next((result for result in (single, pair) if isinstance(result, Failed)), None):
            what = "a text" if failure is single else "a pair of texts"
            yield Fault(
                f"{library} fails to add the special tokens to {what}, with {shown(failure)}",
                Location("post_processor", model.artifact.main_file),
                "error" if failure is single or not model.purpose.may_generate else "warning",
                help="copy the `post_processor` from the source: `tokcheck fix FILE --from SOURCE`",
                subjects=["post-processor"],
            )
    with suppress(UnsupportedError):  # the other rules about decoding list the skip
        yield from _decoding_failure(model, {text: ids for text, ids in sequences.items() if ids})


def _decoding_failure(model: Model, sequences: dict[str, list[int]]) -> Iterator[Fault]:
    for text, result in zip(sequences, model.decode_many(list(sequences.values())), strict=True):
        if isinstance(result, Failed):
            yield Fault(
                f"{model.runtime.name} fails to decode the ids of {quote(text)}, with {shown(result)}",
                decoder_location(model),
                "error" if text in EVERYDAY else "warning",
                help="copy the `decoder` from the source: `tokcheck fix FILE --from SOURCE`",
                subjects=["decoder"],
            )
            return
