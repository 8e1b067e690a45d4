"""Damage to the fixtures, said once and written in any format."""

from gguf import TokenType
from sentencepiece import sentencepiece_model_pb2

from tests.support import FIXTURES, copy_folder, read_gguf, rewrite_gguf

BYTE, CONTROL, NORMAL, UNUSED = TokenType.BYTE, TokenType.CONTROL, TokenType.NORMAL, TokenType.UNUSED
USER_DEFINED = TokenType.USER_DEFINED
FORMATS = {
    "bpe": ("folder", "json", "gguf"),
    "spm": ("folder", "json", "model", "gguf"),
    "unigram": ("folder", "json", "model", "gguf"),
    "wordpiece": ("folder", "json", "gguf"),
}


def healthy(base, form="folder"):
    model = "spiece.model" if base == "unigram" else "tokenizer.model"
    names = {"folder": base, "json": f"{base}/tokenizer.json", "model": f"{base}/{model}", "gguf": f"{base}.gguf"}
    return FIXTURES / names[form]


def column(base, name):
    return read_gguf(healthy(base, "gguf"))[f"tokenizer.ggml.{name}"]


def spelled(base, text):
    return text.replace(" ", "Ġ" if base == "bpe" else "▁")


def id_of(base, text):
    return column(base, "tokens").index(spelled(base, text))


def replacing(entries):
    return lambda old: [entries.get(place, value) for place, value in enumerate(old)]


class Planter:
    """Each method writes a changed copy of a fixture and returns its path."""

    def __init__(self, folder):
        self._folder, self._count = folder, 0

    def _target(self, suffix=""):
        self._count += 1
        return self._folder / f"planted-{self._count}{suffix}"

    def gguf(self, base, raw=None, **keys):
        """`base` is a fixture's name or a path. `keys` are those under `tokenizer.ggml.`."""
        changes = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | (raw or {})
        return rewrite_gguf(healthy(base, "gguf") if base in FORMATS else base, self._target(".gguf"), changes)

    def folder(self, base, edits):
        return copy_folder(healthy(base), self._target(), edits)

    def json(self, base, edit, form="json"):
        folder = self.folder(base, {"tokenizer.json": edit})
        return folder if form == "folder" else folder / "tokenizer.json"

    def model(self, base, edit):
        proto = sentencepiece_model_pb2.ModelProto.FromString(healthy(base, "model").read_bytes())
        edit(proto)
        target = self._target(".model")
        target.write_bytes(proto.SerializeToString())
        return target

    def retyped(self, base, text, kind):
        return self.gguf(base, token_type=replacing({id_of(base, text): kind}))

    def spliced(self, base, start, stop, *rows):
        """A GGUF with (text, type) rows in place of the ids start:stop."""
        new = {"tokens": [row[0] for row in rows], "token_type": [row[1] for row in rows], "scores": [-1e3] * len(rows)}

        def splice(name):
            return lambda old: old and [*old[:start], *new[name], *(old[stop:] if stop else ())]

        size = len(splice("tokens")(column(base, "tokens")))
        return self.gguf(base, {"llama.vocab_size": size}, **{name: splice(name) for name in new})

    def renamed(self, base, form, names):
        """Stored texts change as `names` says. Scores, types and merges stay where they are."""

        def in_json(document):
            vocab = document["model"]["vocab"]
            if isinstance(vocab, list):
                document["model"]["vocab"] = [[names.get(text, text), score] for text, score in vocab]
            else:
                document["model"]["vocab"] = {names.get(text, text): place for text, place in vocab.items()}
            for entry in document["added_tokens"]:
                entry["content"] = names.get(entry["content"], entry["content"])

        def in_model(proto):
            for piece in proto.pieces:
                piece.piece = names.get(piece.piece, piece.piece)

        if form == "gguf":
            return self.gguf(base, tokens=lambda old: [names.get(text, text) for text in old])
        return self.model(base, in_model) if form == "model" else self.json(base, in_json, form)

    def swapped(self, base, form, one, other):
        one, other = spelled(base, one), spelled(base, other)
        return self.renamed(base, form, {one: other, other: one})
