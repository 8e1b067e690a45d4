"""Where transformers 4 and 5 read one folder differently."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.resaving import RESAVED
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.knowledge.targets import in_majors
from tokcheck.knowledge.transformers import GENERIC, PORTABLE
from tokcheck.model.edit import Edit
from tokcheck.model.setting import Location
from tokcheck.model.targets import AFTER_CONVERSION, Harm, Target
from tokcheck.readers.folder import TOKENIZER_CONFIG
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import tokenizer_class

CLASS_PLACE = Location("tokenizer_class", TOKENIZER_CONFIG)


def key_edit(key: str, value: object, safe: bool = True) -> Edit:
    return Edit("key", value, Location(key, TOKENIZER_CONFIG).edit_key, safe)


def _uses_version_4(target: Target) -> bool | None:
    """llama.cpp's converter pins it, though it runs under version 5 too."""
    return None if AFTER_CONVERSION.to(target) else in_majors([4]).to(target)


@rule(
    Stage.PIPELINE,
    reads=["files"],
    effect="loads",
    fix="sometimes",
    needs=[needs.FOLDER, needs.ROLES],
    harm=Harm(_uses_version_4),
)
def needs_transformers_5(model: Model) -> Iterator[Fault]:
    """tokenizer_config.json has a field on which transformers 4 fails.

    Harm: tools that pin version 4, llama.cpp's converter among them, cannot load the tokenizer.
    Example: `extra_special_tokens` as a list, or the class `TokenizersBackend`.
    Fix: use the forms that both versions read (safe).
    """
    config = model.artifact.document(TOKENIZER_CONFIG)
    if tokenizer_class(model.artifact) == GENERIC:
        edits = [key_edit("tokenizer_class", PORTABLE)]
        message = f"transformers 4 will not load the tokenizer: it does not know the class {GENERIC}"
        yield Fault(
            message, CLASS_PLACE, "warning", help=f"set tokenizer_class to {PORTABLE}", evidence=RESAVED, edits=edits
        )
    if isinstance(extra := config.get("extra_special_tokens"), list):
        old = config.get("additional_special_tokens")
        old = old if isinstance(old, list) else []
        merged = [*old, *(token for token in extra if token not in old)]
        yield Fault(
            "transformers 4 will not load the tokenizer: extra_special_tokens is a list, and it needs a mapping",
            Location("extra_special_tokens", TOKENIZER_CONFIG),
            "warning",
            help="move the list to additional_special_tokens",
            evidence=RESAVED,
            edits=[key_edit("additional_special_tokens", merged), key_edit("extra_special_tokens", None)],
        )


@rule(Stage.PIPELINE, reads=["files"], effect="encodes", needs=[needs.FOLDER, needs.ROLES])
def flag_needs_transformers_4(model: Model) -> Iterator[Fault]:
    """`add_bos_token` or `add_eos_token` disagrees with the post-processor in tokenizer.json.

    Harm: transformers 4 follows the flag and version 5 the post-processor, so only one of them adds the token.
    Example: `add_bos_token: true` beside a null post-processor, under the Llama class.
    Fix: state in both places what the model was trained with.
    """
    for role, flag in (("bos", model.add_bos), ("eos", model.add_eos)):
        if flag and flag.alternatives:
            adding, other = (5, 4) if flag.value else (4, 5)
            yield Fault(
                f"transformers {adding} adds {role.upper()} to every text, and version {other} does not",
                Location(f"add_{role}_token", TOKENIZER_CONFIG),
                "warning",
                help=f"make add_{role}_token and tokenizer.json's post-processor agree",
                subjects=[f"add_{role}"],
                is_guess=True,
            )
