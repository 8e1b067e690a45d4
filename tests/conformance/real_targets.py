"""Runs a file of each export format in the library that it is meant for. A text on which it fails gives None."""

import base64
import json
import subprocess

import tokcheck
from tests.conformance.real_llama import RealLlama, Refused


def encode(to, path, texts, add_special=False, pattern=None):
    if to == "gguf":
        return _llama_cpp(path, texts, add_special)
    if to == "folder":
        tokenizer = auto_tokenizer(path)
        return [tokenizer.encode(text, add_special_tokens=add_special) for text in texts]
    if to == "tokenizer.json":
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(path))
        return _each(lambda text: tokenizer.encode(text, add_special_tokens=add_special).ids, texts)
    if to == "tokenizer.model":
        from sentencepiece import SentencePieceProcessor

        return _each(SentencePieceProcessor(model_file=str(path)).encode, texts)
    if to == "tiktoken":
        import tiktoken

        ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, path.read_bytes().splitlines())}
        encoding = tiktoken.Encoding("export", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        return _each(encoding.encode_ordinary, texts)
    # run.c is no library, so tokcheck's model of it stands in.
    run_c = tokcheck.load(path)
    return _each(lambda text: run_c.encode(text, add_special=add_special), texts)


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def under_transformers(python, folders, texts):
    """What auto_tokenizer.py prints for each folder."""
    script = __file__.replace("real_targets", "auto_tokenizer")
    asked = json.dumps({"folders": list(map(str, folders)), "texts": texts})
    done = subprocess.run([python, script], input=asked, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def _llama_cpp(path, texts, add_special):
    try:
        with RealLlama(path) as real:
            return real.encode_many(texts, add_special)
    except Refused:
        if len(texts) == 1:
            return [None]
        raise


def _each(encode_one, texts):
    results = []
    for text in texts:
        try:
            results.append(encode_one(text))
        except BaseException as error:
            # A panic in a Rust library is no `Exception`.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            results.append(None)
    return results
