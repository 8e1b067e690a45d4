"""Trains a legal tokenizer.json, from any of the components and options of `tokenizers`.

Most start from a published kind of pipeline and depart in a step or two, since a wholly odd one is refused at once.
"""

import json
import re

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from tests.conformance.generated.with_sentencepiece import charsmap
from tokcheck.knowledge.tiktoken import CL100K_PATTERN, R50K_PATTERN

BEHAVIOURS = ("removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous")
SPECIALS = ["<unk>", "<s>", "</s>"]


def pattern(rng, language):
    one, other = (re.escape(language.piece()).replace("\\-", "-") for _ in range(2))
    forms = [
        *(
            f"{one}|{other}",
            f"(?:{one})+",
            f"{one}(?={other})",
            f"(?<={one}){other}",
            f"(?i){one}",
            f"^{one}",
            f"{one}$",
        ),
        *(
            r"\d{2,3}",
            r"\p{Lu}\p{Ll}+",
            r"[ё-ђ]",
            r"\s+",
            r" {3,}",
            r"-{3}",
            r"\p{Han}",
            r"(\w)\1",
            r"\n+",
            r"[^\x00-\x7f]+",
        ),
    ]
    return Regex(rng.choice(forms)) if rng.random() < 0.6 else language.piece()


def odd_normalizer(rng, language):
    plain = ("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Nmt", "ByteLevel")
    return rng.choice(
        [
            *[lambda: getattr(normalizers, rng.choice(plain))()] * 2,
            *[lambda: normalizers.Replace(pattern(rng, language), rng.choice(["", " ", language.piece()]))] * 3,
            lambda: normalizers.Strip(*flags(rng, 2)),
            lambda: normalizers.Prepend(language.piece()),
            lambda: normalizers.BertNormalizer(*flags(rng, 4)),
            lambda: normalizers.Precompiled(charsmap(rng, language)),
        ]
    )()


def odd_splitter(rng, language):
    plain = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "UnicodeScripts")
    return rng.choice(
        [
            *[lambda: pre_tokenizers.Split(pattern(rng, language), rng.choice(BEHAVIOURS), rng.random() < 0.1)] * 4,
            lambda: getattr(pre_tokenizers, rng.choice(plain))(),
            lambda: pre_tokenizers.Digits(*flags(rng, 1)),
            lambda: pre_tokenizers.Punctuation(rng.choice(BEHAVIOURS)),
            lambda: pre_tokenizers.CharDelimiterSplit(language.piece()[0]),
            lambda: pre_tokenizers.FixedLength(rng.choice([5, 40, 300])),
        ]
    )()


def odd_decoder(rng, language):
    return rng.choice(
        [
            lambda: decoders.Replace(pattern(rng, language), language.piece()),
            lambda: decoders.Strip(language.piece()[0], 1, 0),
            lambda: decoders.CTC(),
            lambda: decoders.BPEDecoder(language.piece()),
        ]
    )()


def flags(rng, count, chance=0.5):
    return [rng.random() < chance for _ in range(count)]


def byte_level(rng):
    own = rng.choice([None, None, CL100K_PATTERN, R50K_PATTERN])
    splitters = [pre_tokenizers.Split(Regex(own), "isolated")] if own else []
    splitters.append(pre_tokenizers.ByteLevel(add_prefix_space=rng.random() < 0.1, use_regex=not own))
    alphabet = pre_tokenizers.ByteLevel.alphabet() if rng.random() < 0.9 else []
    trainer = trainers.BpeTrainer(
        vocab_size=480, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    return models.BPE(ignore_merges=rng.random() < 0.2), trainer, [], splitters, [decoders.ByteLevel()]


def spaces(rng):
    """The normalizers, splitters and decoders that write a space as `▁`."""
    scheme = rng.choice(["normalizer", "normalizer", "always", "first", "never"])
    back = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    back += [decoders.Strip(" ", 1, 0)] if scheme != "never" else []
    if scheme == "normalizer":
        return [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")], [], back
    return [], [pre_tokenizers.Metaspace(prepend_scheme=scheme, split=rng.random() < 0.3)], back


def metaspace_bpe(rng):
    model = models.BPE(unk_token="<unk>", fuse_unk=rng.random() < 0.8, byte_fallback=rng.random() < 0.8)
    return model, trainers.BpeTrainer(vocab_size=260, special_tokens=SPECIALS, show_progress=False), *spaces(rng)


def unigram(rng):
    trainer = trainers.UnigramTrainer(vocab_size=220, special_tokens=SPECIALS, unk_token="<unk>", show_progress=False)
    return models.Unigram(), trainer, *spaces(rng)


def wordpiece(rng):
    prefix = rng.choice(["##", "##", "##", "@@"])
    model = models.WordPiece(unk_token="<unk>", max_input_chars_per_word=rng.choice([100, 100, 6, 20000]))
    trainer = trainers.WordPieceTrainer(
        vocab_size=300, special_tokens=SPECIALS, continuing_subword_prefix=prefix, show_progress=False
    )
    normalizer = normalizers.BertNormalizer(lowercase=rng.random() < 0.5)
    return model, trainer, [normalizer], [pre_tokenizers.BertPreTokenizer()], [decoders.WordPiece(prefix)]


def suffixed_bpe(rng):
    trainer = trainers.BpeTrainer(
        vocab_size=300, special_tokens=SPECIALS, end_of_word_suffix="</w>", show_progress=False
    )
    return models.BPE(unk_token="<unk>"), trainer, [], [pre_tokenizers.Whitespace()], [decoders.BPEDecoder()]


def word_level(rng):
    trainer = trainers.WordLevelTrainer(vocab_size=200, special_tokens=SPECIALS, show_progress=False)
    return models.WordLevel(unk_token="<unk>"), trainer, [], [pre_tokenizers.Whitespace()], []


KINDS = [*[byte_level] * 8, *[metaspace_bpe] * 6, *[unigram] * 3, wordpiece, wordpiece, suffixed_bpe, word_level]


def tokenizer_json(rng, language, path):
    model, trainer, normalizing, splitting, decoding = rng.choice(KINDS)(rng)
    tokenizer = Tokenizer(model)
    # A step that is added after training cuts through tokens, as when a model inherits its vocabulary.
    is_trained_first = rng.random() < 0.7
    for is_odd in (not is_trained_first, is_trained_first):
        if is_odd:
            normalizing[:0] = [odd_normalizer(rng, language) for is_added in flags(rng, 2, 0.18) if is_added]
            splitting[:0] = [odd_splitter(rng, language) for is_added in flags(rng, 2, 0.18) if is_added]
        tokenizer.normalizer = normalizers.Sequence(normalizing) if normalizing else None
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitting) if splitting else None
        if trainer:
            trainer = tokenizer.train_from_iterator(language.sentences(400), trainer)
    tokenizer = with_byte_tokens(tokenizer)
    tokenizer.decoder = decoders.Sequence([*decoding, *([odd_decoder(rng, language)] if rng.random() < 0.1 else [])])
    add_tokens(rng, language, tokenizer)
    tokenizer.post_processor = post_processor(rng)
    tokenizer.save(str(path))
    return path


def with_byte_tokens(tokenizer):
    document = json.loads(tokenizer.to_str())
    if document["model"].get("byte_fallback"):
        vocab = document["model"]["vocab"]
        vocab.update({f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)})
    return Tokenizer.from_str(json.dumps(document))


def add_tokens(rng, language, tokenizer):
    for _ in range(rng.choice([0, 0, 0, 1, 2, 3])):
        text = rng.choice(["<|turn|>", "[INST]", "   ", "\n\n", "Zq", language.piece() + "zz", "zz" + language.piece()])
        options = dict(zip(("single_word", "lstrip", "rstrip", "normalized"), flags(rng, 4, 0.15), strict=True))
        tokenizer.add_tokens([AddedToken(text, special=text[0] in "<[" and rng.random() < 0.7, **options)])
        language.oddities.append(text)
    language.oddities += SPECIALS


def post_processor(rng):
    named = [("<s>", 1), ("</s>", 2)]
    templates = [
        processors.TemplateProcessing(single=it, special_tokens=named) for it in ("<s> $A", "$A </s>", "<s> <s> $A")
    ]
    others = [
        processors.BertProcessing(*named[::-1]),
        processors.RobertaProcessing(*named[::-1]),
        processors.ByteLevel(),
    ]
    return rng.choice([None, None, templates[0], templates[0], *templates, *others])
