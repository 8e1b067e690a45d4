"""Which token has each role, and whether BOS and EOS are added."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare import needs
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.rule import Fault, Stage, rule
from tokcheck.model.display import listing
from tokcheck.model.edit import ADD_FLAGS, Edit
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.report import Severity
from tokcheck.model.setting import End, Location, Role, Setting
from tokcheck.readers.folder import pools_last_token
from tokcheck.runtimes.runtime import Model

_UNKNOWN_CHARACTERS = ("\U000130c0", "\ua66e", "\u2e18")
_OTHER_ROLES = tuple(role for role in ROLE_KEYS if role not in ("bos", "eos", "eot", "eom"))


def _added_token(model: Model, role: Role) -> Setting[int | None] | None:
    """The one token that a folder's post-processor adds. It need not be the one that the configs give the role."""
    if not model.traits.stores_pipeline or model.encode_error or not model.adds(role):
        return None
    ids = _ids_added(model, role)
    return Setting(ids[0], getattr(model, f"add_{role}").location) if len(ids) == 1 else None


def _either_adds_by_role(comparison: Comparison) -> bool:
    return any(model.traits.adds_tokens_by_role for model in comparison.sides.values())


def _roles(comparison: Comparison, role: Role) -> list[Setting[int | None] | None]:
    """The reference's and the candidate's token for a role.

    llama.cpp can add only the token that has the role. So where both sides add one, a GGUF's must be the token that
    the other side adds, as the one on which an embedding model pools.
    """
    models = comparison.reference, comparison.candidate
    settings = [model.ids.get(role) for model in models]
    if _either_adds_by_role(comparison) and all(model.adds(role) for model in models):
        added = (_added_token(model, role) for model in models)
        return [
            new if new and old and new.value != old.value else old for new, old in zip(added, settings, strict=True)
        ]
    return settings


def _role_differs(comparison: Comparison, role: Role) -> bool:
    expected, found = _roles(comparison, role)
    return expected is not None and found is not None and expected.value != found.value


def _is_in_template(model: Model, role: Role) -> bool:
    return any(f"{role}_token" in text for text in model.template_texts.values())


def _shown(token_id: int | None) -> str:
    return "none" if token_id is None else f"id {token_id}"


def _role_help(reference: Model, token_id: int | None, location: Location) -> str:
    if token_id is None:
        return f"remove {location.key}"
    if location.key == "post_processor":
        return f"make the post-processor add {reference.describe(token_id)}"
    return f"set {location.key} to {token_id if location.key.endswith('_id') else reference.describe(token_id)}"


def _role_fault(comparison: Comparison, role: Role, severity: Severity, effect: str) -> Fault:
    reference, candidate = comparison.reference, comparison.candidate
    expected, found = _roles(comparison, role)
    assert expected and found
    origin = {"default": " (not stated, so a default)", "name": " (guessed from its name)"}.get(found.origin, "")
    is_added = reference.adds(role) and candidate.adds(role)
    is_added = is_added or (role == "sep" and candidate.pipeline.algorithm == "wordpiece")
    return Fault(
        f"{effect}: the {role} token is {candidate.describe(found.value)}, and the reference's is "
        f"{reference.describe(expected.value)}",
        found.location,
        severity,
        help=_role_help(reference, expected.value, found.location),
        notes=[f"{_shown(found.value)} here{origin}, {_shown(expected.value)} in {expected.location}"],
        evidence={"reference": expected.value, "candidate": found.value},
        subjects=[role, *([] if found.value is None else [found.value])],
        edits=[Edit(role, expected.value)] if expected.value is not None else [],
        probes=["a"] if is_added else _UNKNOWN_CHARACTERS if role == "unk" else (),
        add_special=is_added,
        workaround=(lambda text: () if expected.value in (reference.encode(text) or ()) else (text,))
        if role == "unk"
        else None,
    )


def _ids_added(model: Model, role: Role) -> list[int]:
    """The ids that are really put before a text, or after it."""
    plain, wrapped = model.encode("a") or [], model.encode("a", add_special=True) or []
    start = next((at for at in range(len(wrapped)) if wrapped[at : at + len(plain)] == plain), 0)
    return wrapped[:start] if role == "bos" else wrapped[start + len(plain) :]


def _added_id_faults(comparison: Comparison, role: Role) -> Iterator[Fault]:
    """A post-processor names its own ids, which need not be those that the configs give the role."""
    reference, candidate = models = comparison.reference, comparison.repaired
    if not all(model.adds(role) and not model.encode_error for model in models):
        return
    expected, found = (_ids_added(model, role) for model in models)
    if expected == found or not (expected and found) or comparison.differing(["a"]):
        return
    is_limit = candidate.traits.adds_tokens_by_role and len(expected) > 1
    here, there = listing(map(candidate.describe, found)), listing(map(reference.describe, expected))
    yield Fault(
        f"every prompt {'starts' if role == 'bos' else 'ends'} with {here}, and in the reference with {there}",
        getattr(candidate, f"add_{role}").location,
        "warning" if is_limit else "error",
        "runtime" if is_limit else "candidate",
        help="write the other tokens in the prompt, since llama.cpp adds only one"
        if is_limit
        else "make it add the reference's tokens",
        has_remedy=is_limit,
        evidence={"reference": expected, "candidate": found},
        subjects=[role],
        edits=[Edit(role, expected[0])] if expected == [reference.id_of(role)] else [],
        probes=["a"],
        add_special=True,
    )


@rule(
    Stage.IDS,
    reads=["keys", "bos"],
    effect="encodes",
    fix="sometimes",
    uses=["ids"],
    needs=[needs.role("bos")],
    may_drift=True,
)
def bos_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The beginning-of-sequence token differs from the reference's.

    Harm: every prompt starts with a token that the model never saw there. Harmless while nothing adds it.
    Example: no `bos_token_id` key, so llama.cpp takes id 11, a comma.
    Fix: set the reference's id (safe).
    """
    if not _role_differs(comparison, "bos"):
        yield from _added_id_faults(comparison, "bos")
        return
    reference, candidate = comparison.reference, comparison.candidate
    is_stated = reference.ids["bos"].allows(candidate.id_of("bos"))
    if candidate.adds("bos") and (reference.adds("bos") or reference.add_bos is None):
        yield _role_fault(comparison, "bos", "error", "every prompt starts with the wrong token")
    elif _is_in_template(candidate, "bos") and reference.id_of("bos") is not None:
        yield _role_fault(comparison, "bos", "error", "the chat template writes the wrong token")
    else:
        is_harmless = is_stated or None in (reference.id_of("bos"), candidate.id_of("bos"))
        yield _role_fault(
            comparison, "bos", "note" if is_harmless else "warning", "only programs that add BOS are affected"
        )


@rule(
    Stage.IDS,
    reads=["keys", "eos"],
    effect="stops",
    fix="sometimes",
    uses=["stops"],
    needs=[needs.role("eos")],
    may_drift=True,
)
def eos_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The end-of-sequence token differs from the reference's.

    Harm: generation stops on the wrong token, or runs on. A warning if the same tokens stop it either way.
    Example: a LoRA merge resets `eos_token` from `<end_of_turn>` to `<eos>`.
    Fix: set the reference's id (safe).
    """
    reference, candidate = comparison.reference, comparison.candidate
    expected = reference.id_of("eos")
    if reference.pipeline.algorithm == "wordpiece" and _either_adds_by_role(comparison):
        return  # such a model generates nothing, and llama.cpp closes its input with the separator
    if not _role_differs(comparison, "eos"):
        yield from _added_id_faults(comparison, "eos")
    elif candidate.adds("eos") or (_is_in_template(candidate, "eos") and expected is not None):
        yield _role_fault(comparison, "eos", "error", "prompts will hold the wrong token")
    elif not all(model.purpose.may_generate for model in (reference, candidate)):
        yield _role_fault(comparison, "eos", "note", "harmless, since this model neither writes nor adds it")
    elif candidate.traits.derives_stops and _stops_alike(comparison):
        yield _role_fault(comparison, "eos", "warning", "programs other than llama.cpp may stop elsewhere")
    elif _is_unstated(reference, candidate) or _is_unstated(candidate, reference):
        yield _role_fault(comparison, "eos", "warning", "replies may not stop with tokenizer.model alone")
    else:
        yield _role_fault(comparison, "eos", "error", "replies will stop at the wrong token")


def _is_unstated(alone: Model, other: Model) -> bool:
    """Whether `alone` is a bare tokenizer.model, and the configs of `other` make another special token the EOS."""
    return alone.stops is None and not alone.parses_specials and other.id_of("eos") in other.whole_ids


def _stops_alike(comparison: Comparison) -> bool:
    """Whether the right id would leave the stop set as it is."""
    reference, candidate = comparison.reference, comparison.repaired
    if reference.id_of("eos") not in (candidate.stops or ()):
        return False
    if candidate.id_of("eos") in (reference.stops or ()):
        return True
    edited = comparison.attempt([Edit("eos", reference.id_of("eos"))])
    return edited is not None and set(edited.stops or ()) == set(candidate.stops or ())


@rule(
    Stage.IDS,
    reads=["types", "keys"],
    effect="encodes",
    fix="sometimes",
    uses=["pipeline"],
    needs=[needs.ROLES],
    may_drift=True,
)
def special_id_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """The unknown, separator, padding, mask or a fill-in-the-middle token differs from the reference's.

    Harm: an error where the runtime puts the token into its input, and a warning where only callers use it.
    Example: XLM-R with no `unknown_token_id`, so that unknown characters become id 2, the EOS.
    Fix: set the reference's id (safe).
    """
    for role in _OTHER_ROLES:
        if _role_differs(comparison, role):
            yield _role_fault(comparison, role, *_effect_of_role(comparison, role))


def _effect_of_role(comparison: Comparison, role: Role) -> tuple[Severity, str]:
    reference, candidate = comparison.reference, comparison.candidate
    algorithm = candidate.pipeline.algorithm
    if role == "unk" and algorithm in ("unigram", "wordpiece") and reference.id_of(role) is not None:
        return "error", "unknown characters get the wrong id"
    if role == "sep" and algorithm == "wordpiece" and reference.id_of(role) is not None:
        return "error", "every input ends with the wrong token"
    is_default = "default" in (reference.ids[role].origin, candidate.ids[role].origin)
    if reference.ids[role].allows(candidate.id_of(role)) or None in (reference.id_of(role), candidate.id_of(role)):
        return "note", "probably harmless"
    if role in ("fim_pre", "fim_suf", "fim_mid"):
        return "error", "infill prompts will hold the wrong token"
    return "note" if is_default else "warning", "only programs that ask for it are affected"


def _flag_help(candidate: Model, location: Location, name: str, wanted: bool) -> str:
    if candidate.traits.stores_pipeline and location.key == "post_processor":
        return f"add the {name} token to the post-processor" if wanted else f"take {name} out of the post-processor"
    return f"set {location.key} to {str(wanted).lower()}"


def _flag_faults(comparison: Comparison, role: End, harm: str) -> Iterator[Fault]:
    reference, candidate = comparison.reference, comparison.candidate
    expected, found = reference.flag(role), candidate.flag(role)
    if expected is None or found is None or expected.value == found.value:
        return
    by_version = expected.allows(found.value) or found.allows(expected.value)
    name = role.upper()
    default = "" if found.origin == "declared" else " (not stated, so a default)"
    added = _added_token(reference, role)
    token_id = added.value if added else reference.id_of(role)
    edits = [Edit(ADD_FLAGS[role], expected.value, reference.text_of(token_id), safe=not by_version)]
    advice = _flag_help(candidate, found.location, name, expected.value)
    if added and token_id not in (reference.id_of(role), comparison.repaired.id_of(role)):
        if candidate.traits.adds_tokens_by_role:
            edits.append(Edit(role, token_id))
            if role == "eos" and (stops := comparison.repaired.stops):
                edits.append(Edit("stops", tuple(stops)))  # the token that loses the EOS role stays a stop
            advice += f", and make {reference.describe(token_id)} the {name} token, since llama.cpp can add no other"
        else:
            edits = []
    cause = (
        f"{'a' if role == 'bos' else 'an'} {name} token is added here, and not by the reference"
        if found.value
        else f"no {name} token is added here, and the reference adds one"
    )
    yield Fault(
        f"{'prompts depend on the version of transformers' if by_version else harm}: {cause}",
        found.location,
        "warning" if by_version else "error",
        help=advice,
        notes=[
            f"{str(found.value).lower()} here{default}, {str(expected.value).lower()} by {expected.location}",
            *(["transformers 4 and 5 read this setting of the folder differently"] if by_version else []),
        ],
        evidence={"reference": expected.value, "candidate": found.value},
        subjects=[f"add_{role}"],
        edits=edits,
        probes=["a"],
        add_special=True,
    )


@rule(Stage.IDS, reads=["keys"], effect="encodes", fix="sometimes", needs=[needs.flag("bos")])
def add_bos_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """One side puts a BOS token before the text and the other does not.

    Harm: many models degrade badly without the BOS that they were trained with, or with one that they were not.
    Example: a GGUF with no `add_bos_token`, where llama.cpp's default is not what the source does.
    Fix: set the reference's value (safe).
    """
    yield from _flag_faults(comparison, "bos", "every prompt starts unlike in training")


@rule(Stage.IDS, reads=["keys"], effect="encodes", fix="sometimes", needs=[needs.flag("eos")])
def add_eos_mismatch(comparison: Comparison) -> Iterator[Fault]:
    """One side puts an EOS token after the text and the other does not.

    Harm: a generative model takes the prompt as finished, and an encoder loses the token that it pools on.
    Example: `add_eos_token` set for training and saved with the model.
    Fix: set the reference's value (safe).
    """
    harm = "every prompt ends unlike in training"
    if pools_last_token(comparison.reference.artifact):
        harm = "every embedding changes, since the model pools on the last token"
    yield from _flag_faults(comparison, "eos", harm)
