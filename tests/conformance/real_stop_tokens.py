"""Runs the `set_vocab` of the converter's class for each folder, and records the stop tokens that it writes.

Usage: python real_stop_tokens.py LLAMA_CPP OUTPUT FOLDER...
The classes are not constructed, since each would need a config of its own network.
"""

import importlib
import json
import logging
import sys
from pathlib import Path


def stops_written(conversion, gguf, folder):
    config = json.loads((folder / "config.json").read_text())
    model = object.__new__(conversion.get_model_class(config["architectures"][0]))
    model.dir_model, model.hparams, model.gguf_writer = folder, config, gguf.GGUFWriter(None, "llama")
    model.origin_hf_arch = model.hf_arch = config["architectures"][0]
    model.target_model_dir, model.is_mistral_format = None, False
    model.get_vocab_base_pre = lambda _: "default"
    try:
        model.set_vocab()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    written = model.gguf_writer.kv_data[0]
    keys = {role: f"tokenizer.ggml.{role}_token_id" for role in ("eos", "eot", "eom")}
    return {role: written[key].value for role, key in keys.items() if key in written}


if __name__ == "__main__":
    source, output, *folders = sys.argv[1:]
    sys.path[:0] = [source, f"{source}/gguf-py"]
    logging.disable(logging.CRITICAL)
    modules = [importlib.import_module(name) for name in ("conversion", "gguf")]
    Path(output).write_text(json.dumps([stops_written(*modules, Path(folder)) for folder in folders]))
