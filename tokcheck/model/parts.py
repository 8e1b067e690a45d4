"""The parts of a model, and the reasons for which an input may not show one."""

from __future__ import annotations

from enum import Enum, auto
from typing import Literal, NamedTuple, get_args

# If several parts that a rule reads are hidden, the reason of the first one here is reported.
Part = Literal[
    # The network.
    "architecture",  # which kind of network it is
    "settings",  # its sizes, rope and the like
    "tensors",
    "embedding size",
    "network files",  # the configs that describe it and how it generates
    "origin",  # whatever says which model it was made from
    # The tokenizer.
    "own tokenizer",  # as against one that an adapter takes from its base
    "pipeline",  # the stated steps that turn text into tokens
    "template files",  # the chat templates as they are stored, under their names
    "files",  # every file as it is stored, and with them the whole tokenizer
    "types",  # token types, merges and scores, or a sample of them
    "tokens",  # the text of every id
    "keys",  # single values, such as which token is the BOS and whether it is added
    "absent keys",  # the knowledge that a key is not there
    "stops",
    "bos",  # which token it is, even where none is added to a text
    "eos",
    "ids",  # the ids of any text
    "decoding",
    "prompts",  # what the chat template makes of a conversation
    "template text",
    # What a damaged or unusual file may leave out. Rules ask for these in `needs`.
    "tensor list",
    "all tokens",  # some may be defined in the model's own code
    "config",
    "role names",
    "stop lists",
    "template list",
]
PARTS: tuple[Part, ...] = get_args(Part)
NETWORK: tuple[Part, ...] = ("architecture", "settings", "tensors", "embedding size", "network files")
TOKENIZER: tuple[Part, ...] = PARTS[PARTS.index("pipeline") : PARTS.index("tensor list")]


class Gap(Enum):
    """Why a rule did not run. This decides whether the report mentions it."""

    # The rule applies, and what it needs could not be read or is not understood. Always reported.
    UNKNOWN = auto()
    # The files hold nothing for it, as a lone tokenizer.json holds no template. Reported for a required rule.
    ABSENT = auto()
    # The rule is about another kind of input. Reported only if this very run names it, since one configuration
    # serves every command and format.
    OTHER_KIND = auto()


# Stands for "the model", "the reference" or "the candidate" in a reason.
SIDE = "<side>"


class NotShown(NamedTuple):
    """Why an input does not show a part. The rules that read the part are skipped for this reason."""

    reason: str
    gap: Gap = Gap.UNKNOWN
    # A rule that has an unmet need of one of these kinds is skipped for that instead, since it would not run anyway.
    yields_to: tuple[Gap, ...] = (Gap.OTHER_KIND,)

    def of(self, side: str) -> str:
        return self.reason.replace(SIDE, side, 1)


def excerpt(reason: str, shown: tuple[Part, ...]) -> dict[Part, NotShown]:
    """What an input hides that holds only a few parts of a model, such as a load log."""
    hidden: tuple[Part, ...] = ("architecture", "settings", "tensors", *TOKENIZER)
    return {part: NotShown(reason, yields_to=()) for part in hidden if part not in shown}
