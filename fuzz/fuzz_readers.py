"""Fuzzes one of tokcheck's own parsers: any bytes must give a result or a `TokcheckError`.

python -m fuzz.fuzz_readers FORMAT [libFuzzer's options, or a saved input to replay]
"""

import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tokcheck"]):
    from tokcheck.model.blob import MemoryBlob
    from tokcheck.model.errors import TokcheckError
    from tokcheck.readers import gguf_header, llama2c, load_log, ollama, ranks, safetensors, text

from tests.readers.hostile.samples import gguf, seeds


def read_modelfile(blob):
    """Only names without a folder are followed, so that no input reads outside the scratch folder."""
    commands = ollama.parse_modelfile(text.read_text(blob).value, blob.name)
    if not any(step in command.value for command in commands if command.name == "FROM" for step in ("/", "~", "..")):
        ollama.read_modelfile(blob)


READERS = {
    "gguf": gguf_header.read_header,
    "safetensors": safetensors.read_tensors,
    "llama2c-tokenizer": llama2c.read_llama2c_tokenizer,
    "llama2c-model": llama2c.read_llama2c_model,
    "tiktoken": ranks.read_tiktoken,
    "modelfile": read_modelfile,
    "log": load_log.read_load_log,
}


def prepare(scratch, name):
    """Returns the folder of seeds."""
    for folder in ("corpus", "store"):
        (scratch / folder).mkdir()
    os.environ["OLLAMA_MODELS"] = str(scratch / "store")
    (scratch / "model.gguf").write_bytes(gguf())
    for place, seed in enumerate(seeds(scratch)[name]):
        (scratch / "corpus" / f"seed-{place}").write_bytes(seed)
    return scratch / "corpus"


def main(program, name, *options):
    scratch = Path(tempfile.mkdtemp(prefix=f"tokcheck-fuzz-{name}-"))
    corpus, read = prepare(scratch, name), READERS[name]

    def try_input(data):
        blob = MemoryBlob(str(scratch / "input"), data)
        blob.local_path = Path(blob.name)
        with suppress(TokcheckError):
            read(blob)

    replays = any(not option.startswith("-") for option in options)
    defaults = ["-timeout=10", "-rss_limit_mb=1024", "-max_len=20000", f"-artifact_prefix={scratch}/"]
    atheris.Setup([program, *defaults, *options, *([] if replays else [str(corpus)])], try_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv)
