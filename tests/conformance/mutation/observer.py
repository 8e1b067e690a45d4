"""Records what the real runtimes do with a model: whether it loads, and how it encodes, decodes, renders, stops and
computes. This file runs as a child process, under transformers 4 and under 5, and imports nothing of tokcheck.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

QUESTION = {"role": "user", "content": "Where is the mill?"}
CHATS = [[QUESTION], [{"role": "system", "content": "Be brief."}, QUESTION, {"role": "assistant", "content": "Here."}]]
PAIR = ("Where is the mill?", "It is by the river.")
LONG_TEXT = "the mill and the river " * 700
# Longer than a sliding window, and long enough for the rope settings to matter.
INPUT_IDS = [5 + 7 * place % 280 for place in range(160)]


def attempt(work):
    try:
        return work()
    except BaseException:  # a Rust panic is not an `Exception`
        return "fails"


def each(function, items):
    return [attempt(lambda item=item: function(item)) for item in items]


def by_tokenizers(file, texts, sequences):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(file))

    def encode(*texts, special=True):
        found = tokenizer.encode(*texts, add_special_tokens=special)
        return found.ids, found.type_ids

    yield "encodes", (each(encode, [*texts, LONG_TEXT]), each(lambda text: encode(text, special=False), texts[:9]))
    yield "encodes a pair", attempt(lambda: encode(*PAIR))
    yield "decodes", [each(lambda ids, skip=skip: tokenizer.decode(ids, skip), sequences) for skip in (False, True)]


def by_sentencepiece(file, texts, sequences):
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=str(file))
    yield "encodes", (each(processor.encode, texts), processor.bos_id(), processor.eos_id())
    yield "decodes", each(processor.decode, sequences)


def by_auto_tokenizer(folder, texts, sequences):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    yield "encodes", each(tokenizer.encode, texts)
    yield "encodes a pair", attempt(lambda: dict(tokenizer(*PAIR)))
    yield "encodes a batch", attempt(lambda: dict(tokenizer(["a", LONG_TEXT], padding=True, truncation=True)))
    for skip in (False, True):
        yield f"decodes {skip}", each(lambda ids, skip=skip: tokenizer.decode(ids, skip_special_tokens=skip), sequences)
    yield "renders", each(lambda chat: tokenizer.apply_chat_template(chat, add_generation_prompt=True), CHATS)
    yield "stops", tokenizer.eos_token_id
    yield "has tokens", len(tokenizer)


def by_auto_model(folder, *_):
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    if not transformers.is_torch_available():
        return
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    family = (folder / "auto_class.txt").read_text()
    model = getattr(transformers, family).from_pretrained(folder, config=config)
    ids = torch.tensor([INPUT_IDS])
    more = {"decoder_input_ids": ids[:, :40]} if family == "AutoModelForSeq2SeqLM" else {}
    with torch.no_grad():
        yield "computes", attempt(lambda: model(ids, **more)[0].float().numpy().tobytes())
    if model.can_generate():
        yield "stops", sorted(torch.tensor(model.generation_config.eos_token_id or []).flatten().tolist())
        yield "generates", attempt(lambda: model.generate(ids[:, :4], max_new_tokens=3).tolist())


def by_llama_cpp(file, texts, sequences):
    import llama_cpp.llama_cpp as api
    from real_llama import Server

    server = Server()
    server.load(str(file), vocab_only="tiny" not in file.name)
    try:
        ids = server.special_ids()
        yield "encodes", (server.encode_many(texts, True, True), [ids[f"fim_{part}"] for part in ("pre", "suf", "mid")])
        known = [sequence for sequence in sequences if max(sequence) < api.llama_vocab_n_tokens(server.vocab)]
        yield "decodes", [server.decode_many(known, special) for special in (False, True)]
        if api.llama_vocab_type(server.vocab) != api.LLAMA_VOCAB_TYPE_WPM:  # an encoder generates nothing
            yield "stops", sorted(server.stops())
        if template := api.llama_model_chat_template(server.model, None):
            tokens = [server.decode_many([[ids[end] or 0]], True)[0].decode(errors="replace") for end in ("bos", "eos")]
            yield "renders", each(lambda chat: _rendered(template.decode(), chat, *tokens), CHATS)
        if "tiny" in file.name:
            yield "computes", server.logits(INPUT_IDS)
    finally:
        server.unload()


def _rendered(template, chat, bos, eos):
    from transformers.utils.chat_template_utils import render_jinja_template

    variables = {"add_generation_prompt": True, "bos_token": bos, "eos_token": eos}
    return render_jinja_template([chat], chat_template=template, **variables)[0]


def observers_of(path, is_main):
    """The child under transformers 4 has only that to add."""
    by_suffix = {".json": by_tokenizers, ".model": by_sentencepiece, ".gguf": by_llama_cpp}
    if not path.is_dir():
        return [(by_suffix[path.suffix], path)] * is_main
    files = [*path.glob("tokenizer.json"), *path.glob("*.model")] * is_main
    return [(by_auto_tokenizer, path), (by_auto_model, path), *((by_suffix[file.suffix], file) for file in files)]


def observe(path, texts, sequences, is_main):
    seen = {}
    for observer, target in observers_of(Path(path), is_main):
        results = attempt(lambda observer=observer, target=target: list(observer(target, texts, sequences)))
        for name, value in [("loads", False)] if results == "fails" else [("loads", True), *results]:
            seen[f"{observer.__name__.removeprefix('by_')} {name}"] = hashlib.sha256(repr(value).encode()).hexdigest()
    return seen


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parent.parent))
    os.environ["GGML_NO_BACKTRACE"] = "1"
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        print(json.dumps(observe(**json.loads(line))), file=replies, flush=True)
