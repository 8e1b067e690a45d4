"""What a runtime and its files can express. Rules ask these questions, and never which runtime they have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults describe a runtime with no habits of its own."""

    # The ids come from the real program, so equal tables and settings do not prove that two models agree.
    is_opaque: bool = False
    # It is a running program, with no file to which an edit could be written or from which one could be copied.
    is_live: bool = False
    # It only runs models, so a fault that harms training alone does not matter.
    is_inference_only: bool = False

    # Each token's type is stored, as a converter derived it. A wrong type changes how the token is matched and printed.
    stores_token_types: bool = False
    # The file lists its added tokens itself, each with the flags that say how it is matched.
    lists_added_tokens: bool = False
    # The special tokens are left to the model's code, so the configs may name some that the table lacks.
    leaves_specials_to_code: bool = False
    # It needs exactly one token for each embedding row, and spare ids hold filler such as `[PAD7]`.
    fills_every_row: bool = False
    # An added token is looked for in the raw text, so its spaces are stored as spaces.
    matches_added_tokens_raw: bool = False
    # It aborts on a character for which a SentencePiece vocabulary has no byte token.
    aborts_without_byte_token: bool = False
    # It works on bytes and has a token for each, so a healthy file can encode any text.
    covers_every_byte: bool = False
    # It refuses to load a merge whose parts or result are no tokens.
    checks_merges: bool = False

    # The file spells out the normalizer, the splitting and the post-processor, so any of them can be copied.
    stores_pipeline: bool = False
    # The pipelines are built in and the file only chooses one, so it may be that none matches the source.
    has_fixed_pipelines: bool = False
    # The model's name decides whether white space beside a special token is stripped.
    strips_by_model_name: bool = False
    # The only tokens that it can add or fall back on are those that have the roles, such as BOS and UNK.
    adds_tokens_by_role: bool = False
    # It adds BOS and EOS to a rendered chat as to any text.
    adds_tokens_to_chats: bool = False
    # It writes a picture's marker into the text itself, so a template need not.
    places_pictures: bool = False

    # It leaves a character that is made of byte tokens out of a streamed reply.
    streams_only_whole_characters: bool = False

    # It stops on several roles, and on tokens whose names it knows. Its files have room for only a few stops.
    derives_stops: bool = False
    # The files state the tokenizer's EOS apart from the list of stops, and converters read only the EOS.
    states_eos_apart: bool = False
    # Its Jinja allows some things that Python's sandbox forbids, such as changing a list.
    has_lenient_jinja: bool = False
