"""The laws that one tokenizer must obey by itself."""

import pytest

import tokcheck
from tests.compare.planting import FORMATS, healthy
from tests.support import problems
from tokcheck.readers.vocab_files import added_entry

SETTINGS = "tokenizer_config.json"
LAWS = ("round-trip-broken", "added-token-round-trip", "reply-tag-skipped", "spaces-cleaned-up", "runtime-raises")
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{% for c in m.tool_calls or [] %}"
    "OPEN{{ c.function.name }}CLOSE{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def broken_laws(path):
    findings = tokcheck.check(path).findings
    return [(it.rule, it.severity) for found in findings for it in (found, *found.consequences) if it.rule in LAWS]


def adding(*entries):
    return lambda document: document["added_tokens"].extend(entries)


@pytest.mark.parametrize(("base", "form"), [(base, form) for base, forms in FORMATS.items() for form in forms])
def test_the_fixtures_obey(base, form):
    assert broken_laws(healthy(base, form)) == []


@pytest.mark.parametrize(("base", "decoder"), [("bpe", None), ("spm", {"type": "Fuse"})])
def test_a_decoder_that_does_not_suit_the_vocabulary(plant, base, decoder):
    bad = plant.json(base, lambda document: document.update(decoder=decoder))
    assert problems(tokcheck.check(bad)) == [("round-trip-broken", "error")]


def test_a_normalizer_may_change_case(plant):
    assert broken_laws(plant.json("bpe", lambda document: document.update(normalizer={"type": "Lowercase"}))) == []


def test_a_normalized_word_takes_the_space_before_it(plant):
    bad, good = (plant.json("spm", adding(added_entry(704, "Quayside", False, normalized=it))) for it in (True, False))
    assert broken_laws(bad) == [("added-token-round-trip", "warning")]
    assert broken_laws(good) == []


def test_a_byte_level_decoder_garbles_an_accented_added_token(plant):
    bad, good = (plant.json("bpe", adding(added_entry(640, word, False))) for word in ("café", "早上"))
    assert broken_laws(bad) == [("added-token-round-trip", "warning")]
    assert broken_laws(good) == []


def test_clean_up_harms_only_a_tokenizer_that_keeps_spaces(plant):
    edits = {SETTINGS: lambda config: config.update(clean_up_tokenization_spaces=True)}
    assert broken_laws(plant.folder("bpe", edits)) == [("spaces-cleaned-up", "warning")]
    assert broken_laws(plant.folder("wordpiece", edits)) == []


@pytest.mark.parametrize(
    ("tags", "special", "expected"),
    [
        (("<tool_call>", "</tool_call>"), True, [("reply-tag-skipped", "warning")]),
        (("<tool_call>", "</tool_call>"), False, []),
        (("[TOOL_CALLS]", "[ARGS]"), True, [("reply-tag-skipped", "note")]),
    ],
)
def test_tags_in_a_reply(plant, tags, special, expected):
    template = TEMPLATE.replace("OPEN", tags[0]).replace("CLOSE", tags[1])
    edits = {
        "tokenizer.json": adding(*(added_entry(640 + place, tag, special) for place, tag in enumerate(tags))),
        SETTINGS: lambda config: config.update(chat_template=template),
        "config.json": lambda config: config.update(vocab_size=642),
    }
    assert broken_laws(plant.folder("bpe", edits)) == expected


def test_an_exception_is_quoted(plant):
    bad = plant.json("unigram", lambda document: document["model"].update(unk_id=None))
    for report in (tokcheck.check(bad), tokcheck.compare(healthy("unigram", "json"), bad)):
        assert not report.ok
        assert "unk_id" in str(report.to_dict()["findings"]).partition("the exception")[2]
