"""What holds under any damage."""

from hypothesis import given, settings
from hypothesis import strategies as st

import tokcheck
from tests.compare.expecting import assert_edits_mend, assert_proofs_hold, loaded
from tests.compare.planting import FORMATS, Planter, healthy, replacing
from tokcheck.api.inputs import open_model

IDS = st.integers(0, 299) | st.integers(-12, -1)
TEXTS = st.text("abt ▁Ġ<|>é\n", max_size=4)


def at(place, value):
    return lambda old: old and replacing({place % len(old): value})(old)


def exchange(one, other):
    return lambda old: old and at(other, old[one])(at(one, old[other])(old))


def without(place):
    return lambda old: old and old[:place] + old[place:][1:]


CHANGES = st.one_of(
    st.builds(lambda one, other: {"tokens": exchange(one, other)}, IDS, IDS),
    st.builds(lambda place, text: {"tokens": at(place, text)}, IDS, TEXTS),
    st.builds(lambda place: dict.fromkeys(("tokens", "token_type", "scores"), without(place)), IDS),
    st.builds(lambda place, kind: {"token_type": at(place, kind)}, IDS, st.integers(1, 6)),
    st.builds(lambda place, score: {"scores": at(place, float(score))}, IDS, st.integers(-500, 5)),
    st.builds(lambda one, other: {"merges": exchange(one, other)}, IDS, IDS),
    st.builds(lambda place: {"merges": without(place)}, IDS),
    st.builds(lambda name: {"pre": name}, st.sampled_from(["default", "gpt-2", "qwen2", "tekken", "falcon"])),
    st.builds(
        lambda role, token_id: {f"{role}_token_id": token_id},
        st.sampled_from(["bos", "eos", "eot", "unknown", "padding"]),
        st.integers(0, 800),
    ),
    st.dictionaries(st.sampled_from(["add_bos_token", "add_eos_token", "add_space_prefix"]), st.booleans()),
)
DAMAGE = st.lists(CHANGES, min_size=1, max_size=3)
BASES = st.sampled_from(list(FORMATS))


def damaged(tmp_path_factory, base, damage):
    plant, path = Planter(tmp_path_factory.mktemp("damaged")), base
    for changes in damage:
        path = plant.gguf(path, **changes)
    return path


@settings(max_examples=25)
@given(BASES, DAMAGE)
def test_artifact_is_identical_to_itself(tmp_path_factory, base, damage):
    path = damaged(tmp_path_factory, base, damage)
    report = tokcheck.compare(path, path)
    assert report.pairs[0].verdict == ("unknown" if open_model(path).encode_error else "identical")
    assert [found.rule for found in report.failing if found.blame == "candidate"] == []


@settings(max_examples=30)
@given(BASES, DAMAGE, st.sampled_from(["folder", "json", "gguf"]), st.booleans())
def test_every_counterexample_encodes_differently(tmp_path_factory, base, damage, form, reverse):
    pair = loaded(healthy(base, form), damaged(tmp_path_factory, base, damage))[:: -1 if reverse else 1]
    assert_proofs_hold(*pair, tokcheck.compare(*pair))


@settings(max_examples=25)
@given(BASES, DAMAGE, st.sampled_from(["folder", "json", "gguf"]))
def test_edits_remove_their_finding(tmp_path_factory, base, damage, form):
    assert_edits_mend(healthy(base, form), damaged(tmp_path_factory, base, damage))
