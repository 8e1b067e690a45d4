"""What can be wrong with one training example."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple


class FlawKind(Enum):
    """Fingerprints are made from these names, so they must not change."""

    UNREADABLE = auto()
    REJECTED = auto()
    BOS_DOUBLED = auto()
    BOS_MISSING = auto()
    BOS_NOT_IN_TEMPLATE = auto()
    STOP_MISSING = auto()
    STOP_MASKED = auto()
    STOP_OUTSIDE_ASSISTANT_MASK = auto()
    MARKER_IN_CONTENT = auto()
    FOREIGN_MARKER = auto()
    MARKER_SPLIT = auto()
    MARKER_UNKNOWN = auto()
    UNKNOWN_TOKEN = auto()
    ID_OUT_OF_RANGE = auto()
    LABELS_DIFFER = auto()
    TEXT_DROPPED = auto()
    ROLE_UNKNOWN = auto()
    ROLE_RENAMED = auto()
    PROMPT_NOT_PREFIX = auto()
    NOTHING_TRAINED = auto()
    NO_ANSWER = auto()
    EMPTY_ANSWER = auto()
    ASSISTANT_MASK_EMPTY = auto()
    CUT = auto()
    CUT_LOSES_STOP = auto()
    CUT_LOSES_ANSWER = auto()
    TOOLS_DROPPED = auto()
    PARTS_PRINTED = auto()
    ARGUMENTS_GARBLED = auto()
    TEXT_REPEATED = auto()
    SHAPE_REFUSED = auto()
    CELL_INVALID = auto()
    SHAPES_MIXED = auto()
    TEMPLATE_ARGUMENTS_UNEVEN = auto()
    # The rest are no faults. The first two tell the rules how ready ids were made.
    UNLABELLED = auto()
    SEVERAL_DOCUMENTS = auto()
    NO_CONVERSATION = auto()
    PAST_OUR_LIMIT = auto()


class Flaw(NamedTuple):
    kind: FlawKind
    detail: str = ""  # such as the marker, or the template's message
    position: int | None = None  # of the token to show; negative counts from the end
    near_text: str | None = None  # the text to show, where its position is not known
    lost_text: str = ""


class Mend(NamedTuple):
    """A change to a row that has one reading."""

    kind: FlawKind
    what: str
    old: str | None
    new: str | None
    advice: str = ""  # tells the user to make it
