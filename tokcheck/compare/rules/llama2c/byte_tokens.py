"""What llama2.c's runner takes for granted."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.llama2c import FIRST_BYTE
from tokcheck.runtimes.runtime import Model


@rule(Stage.TYPES, reads=["files"], effect="encodes", needs=[needs.LLAMA2C_TOKENIZER])
def llama2c_byte_tokens(model: Model) -> Iterator[Fault]:
    """A tokenizer.bin does not have `<0x00>` to `<0xFF>` at ids 3 to 258.

    Harm: run.c uses those ids for any character that has no token, so other tokens there are an error. The layout from
    before August 2023 is a warning: it suits runners of that time, but today's run.c prints bytes above 127 wrongly.
    Example: an export of a tokenizer that has control tokens before its bytes.
    Fix: export again with today's script, or change the runner.
    """
    if model.artifact.content.has_literal_bytes:
        message = (
            "run.c will garble non-ASCII text: byte tokens are stored as characters, as llama2.c did until August 2023"
        )
        yield Fault(message, "tokens", "warning", help="export it again, unless your runner is of that time")
    elif model.vocab.texts[FIRST_BYTE : FIRST_BYTE + 256] != [f"<0x{byte:02X}>" for byte in range(256)]:
        message = (
            f"rare characters will get wrong ids: run.c expects the byte tokens in order from id {FIRST_BYTE}, "
            f"and this file has {model.describe(FIRST_BYTE)} there"
        )
        yield Fault(
            message,
            "tokens",
            help="change the byte offset in run.c's `encode` to the id of `<0x00>`",
            subjects=["bytes"],
        )
