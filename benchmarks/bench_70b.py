"""What sampling every tensor costs on a pair with Llama 3 70B's tensors, in sparse files: bench_70b.py."""

import json
import struct
import sys
import tempfile
from math import prod
from pathlib import Path

import gguf
import numpy as np
from timing import MB, measure

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
WIDTH, FEED_FORWARD, KV_WIDTH, TOKENS = 8192, 28672, 1024, 128256
IN_A_LAYER = {
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
    **{
        f"self_attn.{name}_proj": (rows, WIDTH)
        for name, rows in zip("qkvo", (WIDTH, KV_WIDTH, KV_WIDTH, WIDTH), strict=True)
    },
    "mlp.gate_proj": (FEED_FORWARD, WIDTH),
    "mlp.up_proj": (FEED_FORWARD, WIDTH),
    "mlp.down_proj": (WIDTH, FEED_FORWARD),
}
PROGRAM = """
import collections, sys, tokcheck
from tokcheck.compare.rules.weights.match import Sampler
from tokcheck.sources.local import FileBlob
read, sizes = FileBlob.read, collections.Counter()
def counting(blob, offset, length):
    sizes[blob.name] += length
    return read(blob, offset, length)
FileBlob.read = counting
if sys.argv[1] == "without":
    Sampler.compare_all = lambda *_: None
tokcheck.compare(*sys.argv[2:4])
open(sys.argv[4], "w").write(str(max(sizes.values())))
"""


def shapes_of(layers):
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(layers) for name, shape in IN_A_LAYER.items()}
    tables = dict.fromkeys(("model.embed_tokens.weight", "lm_head.weight"), (TOKENS, WIDTH))
    return shapes | tables | {"model.norm.weight": (WIDTH,)}


def write_folder(folder, layers):
    folder.mkdir()
    for file in (FIXTURES / "spm").iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": layers, "num_attention_heads": 64, "num_key_value_heads": 8}
    config = json.loads((folder / "config.json").read_bytes()) | sizes | {"head_dim": 128}
    (folder / "config.json").write_text(json.dumps(config))
    header, end = {}, 0
    for name, shape in shapes_of(layers).items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end := end + 2 * prod(shape)]}
    text = json.dumps(header).encode()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    return folder


def write_gguf(path, layers):
    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for key, field in gguf.GGUFReader(FIXTURES / "spm.gguf").fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=field.types[-1])
    writer.add_block_count(layers)
    size = 0
    for name, shape in shapes_of(layers).items():
        kind = gguf.GGMLQuantizationType["Q4_K" if len(shape) > 1 else "F32"]
        stored = gguf.quant_shape_to_byte_shape(shape, kind)
        writer.add_tensor_info(names.get_name(name, (".weight",)), stored, np.dtype("u1"), prod(stored), kind)
        size += prod(stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with open(path, "ab") as file:
        file.truncate(file.tell() + size + 32)
    return path


def main():
    for layers in (20, 80):
        with tempfile.TemporaryDirectory() as scratch:
            pair = write_folder(Path(scratch, "source"), layers), write_gguf(Path(scratch, "model.gguf"), layers)
            count = Path(scratch, "bytes")
            rounds = [
                [measure(sys.executable, "-c", PROGRAM, mode, *pair, count) for mode in ("without", "with")]
                for _ in range(3)
            ]
            without, sampling = (min(costs, key=lambda it: it.seconds) for costs in zip(*rounds, strict=True))
            added, read = sampling.seconds - without.seconds, int(count.read_text()) / MB
            print(
                f"{layers} layers: {sampling}, of which sampling {added:.2f} s; {read:.0f} MB read of the larger side"
            )


if __name__ == "__main__":
    main()
