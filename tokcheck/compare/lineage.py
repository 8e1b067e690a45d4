"""Whether the reference is the model that the candidate was made from. Every edit copied from it depends on that."""

from __future__ import annotations

import re
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from tokcheck.compare.alignment import NO_FAULT, Cause
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Rule, Stage, UncheckedError
from tokcheck.compare.rules.architecture.settings import drifts
from tokcheck.compare.rules.chat.view import ending_of, trained_chat_of
from tokcheck.compare.rules.weights.causes import diagnosis_of
from tokcheck.compare.rules.weights.embedding_match import has_other_embedding
from tokcheck.compare.rules.weights.requantized import was_quantized_twice
from tokcheck.model.display import count, listing, quote
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.model.memo import memoized
from tokcheck.model.setting import Location, is_role
from tokcheck.model.vocab import WHOLE_KINDS, Kind, Vocab
from tokcheck.runtimes.network.config import ModelConfig
from tokcheck.runtimes.network.layout import fits
from tokcheck.runtimes.network.names import embedding_of
from tokcheck.runtimes.runtime import Model

# How publishers name the tokens that they leave free for fine-tunes.
_RESERVED = re.compile(r"(?i)reserved|unused|dummy|place.?holder|(control|special|extra|extra_id)_\d")
_LACKING = (Cause.SPECIAL_MISSING, Cause.SPECIAL_PLACEHOLDER, Cause.MISSING)


class Relation(Enum):
    """What the reference is to the candidate."""

    SOURCE = auto()
    UNCONFIRMED = auto()  # it may be the source, but there is too little evidence
    ANCESTOR = auto()  # the candidate is a fine-tune of it
    OTHER_MODEL = auto()


class Lineage(NamedTuple):
    relation: Relation
    reason: str = ""
    location: Location | str = ""


@memoized
def lineage_of(comparison: Comparison) -> Lineage:
    """With `--base` the user has said that the reference is an ancestor, so signs of a fine-tune are not sought."""
    reference, candidate = comparison.reference, comparison.candidate
    has_tables = reference.shows("ids") and candidate.shows("ids")
    if has_tables and len(candidate.vocab) and not len(reference.vocab):
        return Lineage(Relation.OTHER_MODEL, "it has no tokens", candidate.locate("tokens"))
    if has_tables and not comparison.alignment.is_related:
        return Lineage(Relation.OTHER_MODEL, "the vocabularies are unrelated", candidate.locate("tokens"))
    found = _other_network(reference, candidate)
    if found is None and has_tables:
        found = _smaller_embedding(comparison) or (None if comparison.is_ancestor else _fine_tuned(comparison))
    return found or _unconfirmed(comparison, has_tables) or Lineage(Relation.SOURCE)


def _other_network(reference: Model, candidate: Model) -> Lineage | None:
    expected, found = reference.config, candidate.config
    if expected is None or found is None:
        return None
    if other := _other_architecture(expected, found):
        return other
    # Architectures that we do not know may count their feed-forward size in different ways.
    sizes = ["hidden", "layers", *(["feed_forward"] if expected.architecture and found.architecture else [])]
    layout = candidate.layout
    # Tensors that fit the reference's sizes show that the candidate only declares its own wrongly.
    if (changed := drifts(expected, found, sizes)) and not (layout and fits(expected, layout)):
        return Lineage(Relation.OTHER_MODEL, str(changed[0]), changed[0].found.location)
    return None


def _other_architecture(expected: ModelConfig, found: ModelConfig) -> Lineage | None:
    wanted, named = expected.architecture, found.architecture
    if not (wanted and named) and expected.is_restated == found.is_restated:
        # Without our table, names can be compared only where both follow the same convention.
        wanted, named = expected.model_type, found.model_type
    if wanted and named and wanted.value.removesuffix("_text") != named.value.removesuffix("_text"):
        reason = f"the architecture is {quote(named.value)}, and the reference's is {quote(wanted.value)}"
        return Lineage(Relation.OTHER_MODEL, reason, named.location)
    return None


def _smaller_embedding(comparison: Comparison) -> Lineage | None:
    """Finds reference tokens past the end of the candidate's embedding, as when the reference is the fine-tune."""
    reference = comparison.reference
    expected, found = reference.embedding_rows, comparison.candidate.embedding_rows
    if expected is None or found is None:
        return None
    lacking = (i for cause in _LACKING for i in comparison.alignment.groups[cause])
    if ids := [i for i in lacking if found.value <= i < expected.value]:
        reason = f"the embedding has no rows for {count(ids, 'token')} of the reference"
        return Lineage(Relation.OTHER_MODEL, reason, found.location)
    return None


def _fine_tuned(comparison: Comparison) -> Lineage | None:
    candidate = comparison.candidate
    if own := own_tokens(comparison):
        reason = f"it has {count(own, 'token')} of its own: {listing(map(candidate.describe, own), 3)}"
        return Lineage(Relation.ANCESTOR, reason, candidate.locate("tokens"))
    if comparison.reference.tensors and candidate.tensors and _has_other_weights(comparison):
        return Lineage(Relation.ANCESTOR, "its weights differ from the reference's", "tensors")
    return None


def _has_other_weights(comparison: Comparison) -> bool:
    """Damage, such as zeros or a second quantizing, is no sign of a fine-tune."""
    if was_quantized_twice(comparison):
        return False
    diagnosis, embedding = diagnosis_of(comparison), embedding_of(comparison.candidate)
    if diagnosis.is_other_checkpoint:
        return True
    with suppress(UncheckedError, UnsupportedError):
        is_damaged = any(it.tensor is embedding for it in diagnosis.of_kind("zeros", "type", "swapped"))
        return not is_damaged and has_other_embedding(comparison)
    return False


def _unconfirmed(comparison: Comparison, has_tables: bool) -> Lineage | None:
    reference, location = comparison.reference, comparison.candidate.locate("tokens")
    if not reference.shows("ids"):
        return Lineage(Relation.UNCONFIRMED, reference.hidden["ids"].reason, location)
    if isinstance(reference.encode_error, EncodeError):
        return Lineage(Relation.UNCONFIRMED, "the reference does not load, so it may be damaged itself", location)
    states_shapes = all((config := model.config) and config.hidden for model in (reference, comparison.candidate))
    if has_tables and not states_shapes and any(comparison.alignment.groups[cause] for cause in _LACKING):
        reason = "the reference has more tokens, and no model settings show that the two are the same model"
        return Lineage(Relation.UNCONFIRMED, reason, location)
    return None


def own_tokens(comparison: Comparison) -> list[int]:
    """The candidate's tokens that a fine-tune may have added, or put in the place of a reserved one."""
    reference, candidate = comparison.reference.vocab, comparison.candidate
    vocab, alignment = candidate.vocab, comparison.alignment
    # A GGUF with more tokens than rows does not load, and those past the last row cannot have been trained.
    rows = candidate.embedding_rows if candidate.traits.fills_every_row else None
    size = min(len(vocab), rows.value) if rows else len(vocab)
    others = alignment.differing.difference(*(alignment.groups[cause] for cause in NO_FAULT), alignment.moved.values())
    ids = (i for i in sorted(others) if i < size and not vocab.is_placeholder(i))
    new = [i for i in ids if vocab.texts[i] not in reference.index and not _RESERVED.search(vocab.texts[i])]
    is_ancestor = comparison.is_ancestor
    return [i for i in new if _is_free(reference, i) or (is_ancestor and vocab.kinds[i] in WHOLE_KINDS)]


def _is_free(vocab: Vocab, token_id: int) -> bool:
    if not vocab.has(token_id) or vocab.is_placeholder(token_id) or vocab.kinds[token_id] == Kind.UNUSED:
        return True
    return vocab.texts[token_id][0] in "<[" and _RESERVED.search(vocab.texts[token_id]) is not None


class Additions:
    """What a fine-tune has and its ancestor lacks. No repair takes any of it away."""

    def __init__(self, comparison: Comparison) -> None:
        self._tune = tune = comparison.candidate
        self._tokens = set(own_tokens(comparison))
        inherited, own = ("".join(model.template_texts.values()) for model in (comparison.reference, tune))
        # A fine-tune often gives an inherited token a new job, such as ending its turns.
        adopted = {i for i in tune.whole_ids if (text := tune.text_of(i)) in own and text not in inherited}
        self._markers = self._tokens | adopted | _own_turn_ends(comparison)

    def explain(self, rule: Rule, fault: Fault) -> bool:
        """Whether a difference from the ancestor is just one of these additions. Other rules judge their health."""
        tune, ids = self._tune, [subject for subject in fault.subjects if isinstance(subject, int)]
        if rule.stage is Stage.TABLE:
            return bool(ids) and self._tokens.issuperset(ids)
        if lost := fault.evidence.get("lost"):
            # The ancestor's stops may go, if the fine-tune has its own and its templates no longer write them.
            is_written = any(tune.text_of(i) in text for i in lost for text in tune.template_texts.values())
            return not is_written and not self._markers.isdisjoint(tune.stops or ())
        return any(map(self.are_harmed_by, fault.edits))

    def are_harmed_by(self, edit: Edit) -> bool:
        tune, setting, value = self._tune, edit.setting, edit.value
        if setting == "template":
            return edit.key in tune.template_texts
        if setting == "tokens":
            return any(i in value.rows or (value.size is not None and i >= value.size) for i in self._tokens)
        if setting == "merges":
            return any(tune.vocab.kinds[i] == Kind.NORMAL for i in self._tokens)
        if setting == "kinds":
            return any(kind not in WHOLE_KINDS for i, kind in value.items() if i in self._markers)
        if setting == "stops":
            return any(i not in value for i in self._markers.intersection(tune.stops or ()))
        return is_role(setting) and tune.id_of(setting) in self._markers


def _own_turn_ends(comparison: Comparison) -> set[int]:
    """A base model may ship a template without stopping where its turns end. A fine-tune must."""
    with suppress(UncheckedError, UnsupportedError, EncodeError):
        if chat := trained_chat_of(comparison.candidate):
            return set(ending_of(chat).stoppers).difference(comparison.reference.stops or ())
    return set()


@memoized
def additions_of(comparison: Comparison) -> Additions:
    return Additions(comparison)
