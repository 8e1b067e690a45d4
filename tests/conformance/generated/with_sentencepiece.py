"""Trains a legal tokenizer.model, from any of the options of `sentencepiece`."""

import io
import tempfile
from pathlib import Path

from sentencepiece import SentencePieceTrainer

from tokcheck.readers.sentencepiece_model import new_proto

SWITCHES = {
    "add_dummy_prefix": 0.8,
    "remove_extra_whitespaces": 0.4,
    "byte_fallback": 0.6,
    "split_digits": 0.3,
    "split_by_whitespace": 0.8,
    "split_by_unicode_script": 0.7,
    "split_by_number": 0.7,
    "allow_whitespace_only_pieces": 0.4,
    "treat_whitespace_as_suffix": 0.05,
}


def write_rules(rng, language, path):
    rules = {language.piece(): rng.choice(["", language.piece()]) for _ in range(rng.randint(1, 3))}
    lines = (
        "\t".join(" ".join(f"{ord(character):X}" for character in side) for side in rule) for rule in rules.items()
    )
    path.write_text("\n".join(lines) + "\n")
    return str(path)


def trained(language, **options):
    model = io.BytesIO()
    sentences = iter(language.sentences(400))
    SentencePieceTrainer.train(
        sentence_iterator=sentences, model_writer=model, hard_vocab_limit=False, minloglevel=2, num_threads=1, **options
    )
    return model.getvalue()


def charsmap(rng, language):
    with tempfile.TemporaryDirectory() as folder:
        rules = write_rules(rng, language, Path(folder, "rules.tsv"))
        proto = new_proto()
        proto.ParseFromString(trained(language, model_type="char", normalization_rule_tsv=rules))
    return proto.normalizer_spec.precompiled_charsmap


def tokenizer_model(rng, language, path):
    options = {name: rng.random() < chance for name, chance in SWITCHES.items()}
    options["model_type"] = rng.choice([*["bpe"] * 6, *["unigram"] * 4, "char", "word"])
    options["vocab_size"] = 240 + 256 * options["byte_fallback"]
    options["character_coverage"] = rng.choice([1.0, 0.99])
    if rng.random() < 0.2:
        options["normalization_rule_tsv"] = write_rules(rng, language, path.with_name("rules.tsv"))
    else:
        options["normalization_rule_name"] = rng.choice([*["identity"] * 8, "nmt_nfkc", "nfkc", "nmt_nfkc_cf"])
    if rng.random() < 0.12:
        options["denormalization_rule_tsv"] = write_rules(rng, language, path.with_name("back.tsv"))
    if rng.random() < 0.3:
        options["user_defined_symbols"] = rng.sample(["<|turn|>", "▁▁▁", "\n", "Zq", language.piece() + "zz"], 2)
        language.oddities += [text.replace("▁", " ") for text in options["user_defined_symbols"]]
    if rng.random() < 0.2:
        options["control_symbols"] = ["[INST]"]
    if rng.random() < 0.15:
        options |= {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    path.write_bytes(trained(language, **options))
    return path
