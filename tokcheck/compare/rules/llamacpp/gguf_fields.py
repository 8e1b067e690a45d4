"""Accounts for every key of a GGUF outside `tokenizer.*`: against another GGUF, and against what llama.cpp requires."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.fields import ABSENT, FieldDifference, field_differences
from tokcheck.compare.rule import Fault, Stage, UncheckedError, rule
from tokcheck.compare.rules.architecture.field_faults import are_other_models, read_fault, unread_fault
from tokcheck.compare.rules.architecture.settings import are_equal, modelled_keys
from tokcheck.compare.rules.weights.inventory import has_layers
from tokcheck.knowledge.field_policies import GGUF_NETWORK, GGUF_PREFIXES_ALWAYS_READ
from tokcheck.knowledge.gguf_keys import ARCHITECTURE_KEY
from tokcheck.knowledge.networks import LoadedArchitecture, network
from tokcheck.model.display import count, listing, quote
from tokcheck.model.gguf import Header
from tokcheck.model.setting import Location
from tokcheck.runtimes.llamacpp.effective_keys import effective_keys, stated_keys
from tokcheck.runtimes.runtime import Model


def network_of(model: Model) -> LoadedArchitecture:
    """Raises `UncheckedError` if llama.cpp does not know the GGUF's architecture."""
    name = model.artifact.content.value(ARCHITECTURE_KEY)
    if known := network(name):
        return known
    raise UncheckedError(f"the architecture {quote(str(name))} is not one that tokcheck's revision of llama.cpp knows")


@rule(Stage.WEIGHTS, reads=["tensors"], effect="computes", fix="sometimes", needs=[needs.GGUF])
def gguf_field_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """A key of a GGUF differs from the reference GGUF's, and no other rule covers it.

    Harm: if llama.cpp reads the key for this architecture, the network may compute something else or not load, which
    is a warning. Any other key is a note. An absent key counts as its default. Names, licences, and the keys about
    quantization and splitting are ignored.
    Example: `expert_used_count` lowered from 8 to 2 to make a quant faster.
    Fix: copy the reference's value (unsafe: the change may be meant).
    """
    sides = comparison.reference, comparison.repaired
    headers = [model.artifact.content for model in sides]
    wanted, name = (header.value(ARCHITECTURE_KEY) or ABSENT for header in headers)
    if wanted != name:
        if not (comparison.candidate.config and comparison.reference.config and are_other_models(comparison)):
            yield read_fault(comparison, [FieldDifference((ARCHITECTURE_KEY,), wanted, name)])
        return
    # A converter's writer, or a file made to hold a vocabulary, may say nothing of the network.
    if are_other_models(comparison) or not all(
        it.shows("tensor list") or stated_keys(it.artifact.content) for it in sides
    ):
        return
    expected, found = (_values(header) for header in headers)
    known, modelled = network(name), {*modelled_keys(comparison), *_modelled_elsewhere(comparison, name)}
    written = {key for header in headers for key in header.metadata}
    read: list[FieldDifference] = []
    unread: list[FieldDifference] = []
    for difference in field_differences(expected, found, policy=GGUF_NETWORK):
        key = str(difference.path[0])
        if key in written and key not in modelled and not are_equal(difference.expected, difference.found):
            own = key.removeprefix(f"{name}.")
            is_read = key.startswith(GGUF_PREFIXES_ALWAYS_READ) if own == key else known is None or own in known.reads
            (read if is_read else unread).append(difference)
    if read:
        yield read_fault(comparison, read)
    if unread:
        yield unread_fault(unread, Location(unread[0].key), "llama.cpp")


def _modelled_elsewhere(comparison: Comparison, name: str) -> Iterator[str]:
    """A stated vocabulary size equals the number of tokens, which has its own rules. key-required names lost keys."""
    candidate = comparison.repaired
    stated = stated_keys(candidate.artifact.content)
    if stated.get("vocab_size", len(candidate.vocab.texts)) == len(candidate.vocab.texts):
        yield f"{name}.vocab_size"
    if (known := network(name)) and candidate.shows("tensor list"):
        yield from (f"{name}.{key}" for key in known.required_keys if key not in stated)


def _values(header: Header) -> dict[str, Any]:
    prefix = f"{header.value(ARCHITECTURE_KEY)}."
    others = {
        key: it for key, it in header.metadata.items() if not (key.startswith(prefix) or GGUF_NETWORK.ignores(key))
    }
    values = {prefix + key: it for key, it in effective_keys(header).items()} | {
        key: it.value for key, it in others.items()
    }
    # A list is one value of a GGUF. As a tuple, it is compared whole.
    return {key: tuple(it) if isinstance(it, list) else it for key, it in values.items()}


@rule(
    Stage.WEIGHTS, reads=["tensors"], effect="loads", needs=[needs.GGUF, needs.SETTINGS, needs.TENSOR_LIST, has_layers]
)
def key_required(model: Model) -> Iterator[Fault]:
    """A GGUF lacks a key that llama.cpp requires for its architecture.

    Harm: llama.cpp refuses the file with "key not found in model".
    Example: a file from an older converter, without `rope.dimension_sections` or `attention.layer_norm_rms_epsilon`.
    Fix: copy the value from the source, or convert again.
    """
    header = model.artifact.content
    stated, name = stated_keys(header), header.value(ARCHITECTURE_KEY)
    if absent := [f"{name}.{key}" for key in network_of(model).required_keys if key not in stated]:
        yield Fault(
            f"llama.cpp will refuse the file, because it lacks {count(absent, 'key')}: {listing(map(quote, absent))}",
            absent[0],
            help="convert again, or copy the value with `tokcheck fix FILE --from SOURCE`",
            evidence={"keys": absent},
            subjects=absent,
        )
