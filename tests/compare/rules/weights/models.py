"""Small models written with numpy and gguf-py, over the SentencePiece fixture's tokenizer."""

import json
import struct

import gguf
import numpy as np

from tests.support import FIXTURES, copy_folder, read_gguf

HEADS, KV_HEADS, WIDTH, LAYERS = 8, 2, 128, 5
KV_WIDTH = WIDTH // HEADS * KV_HEADS
TOKENS = read_gguf(FIXTURES / "spm.gguf")["tokenizer.ggml.tokens"]
EMBEDDING, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"
_IN_A_LAYER = {
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KV_WIDTH, WIDTH),
    "self_attn.v_proj": (KV_WIDTH, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    **{f"mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
}


def random_weights(seed=0):
    shapes = {f"model.layers.{i}.{name}.weight": shape for i in range(LAYERS) for name, shape in _IN_A_LAYER.items()}
    shapes |= {EMBEDDING: (len(TOKENS), WIDTH), "model.norm.weight": (WIDTH,)}
    random = np.random.default_rng(seed)
    weights = {name: random.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    weights[EMBEDDING] += weights["model.norm.weight"]  # trained rows share a direction
    return weights


def permute(matrix, heads):
    """Row j and row j + half of each head become neighbours."""
    return matrix.reshape(heads, 2, -1, *matrix.shape[1:]).swapaxes(1, 2).reshape(matrix.shape)


def write_safetensors(path, tensors):
    header, data = {}, b""
    for name, values in tensors.items():
        offsets = [len(data), len(data) + values.nbytes]
        header[name] = {"dtype": f"F{values.itemsize * 8}", "shape": values.shape, "data_offsets": offsets}
        data += values.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def write_folder(path, weights, model_type="llama", **config):
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": LAYERS, "head_dim": WIDTH // HEADS}
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS}
    names = {"model_type": model_type, "architectures": [f"{model_type.title()}ForCausalLM"]}
    config = {**sizes, **heads, **names, "tie_word_embeddings": OUTPUT not in weights, **config}
    folder = copy_folder(FIXTURES / "spm", path, {"config.json": lambda old: old.update(config)})
    write_safetensors(folder / "model.safetensors", weights)
    return folder


def converted(weights, architecture="llama", q=lambda m: permute(m, HEADS), k=lambda m: permute(m, KV_HEADS), norm=0):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], LAYERS)
    changes = {"q_proj": q, "k_proj": k, "norm": lambda values: values + np.float32(norm)}
    return {
        names.get_name(name, (".weight", ".bias")): next((f for part, f in changes.items() if part in name), np.array)(
            values
        )
        for name, values in weights.items()
    }


def write_gguf(path, tensors, architecture="llama", kind="F32", tokens=TOKENS, **options):
    writer = gguf.GGUFWriter(path, architecture, **options)
    sizes = {"block_count": LAYERS, "embedding_length": WIDTH, "feed_forward_length": WIDTH}
    sizes |= {"attention.head_count": HEADS, "attention.head_count_kv": KV_HEADS}
    sizes |= {f"attention.{name}_length": WIDTH // HEADS for name in ("key", "value")}
    sizes |= {"rope.dimension_count": WIDTH // HEADS}
    for key, value in (read_gguf(FIXTURES / "spm.gguf") | {f"llama.{k}": v for k, v in sizes.items()}).items():
        if key.startswith(("llama.", "tokenizer.")):
            value = tokens if key == "tokenizer.ggml.tokens" else value
            value_type = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key.replace("llama.", f"{architecture}.", 1), value, value_type)
    for name, values in tensors.items():
        stored = gguf.GGMLQuantizationType[kind if values.ndim > 1 else "F32"]
        writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def stored_tensors(*paths):
    return {tensor.name: tensor.data.tobytes() for path in paths for tensor in gguf.GGUFReader(path).tensors}


def found(report, rule):
    return next((finding for finding in report.findings if finding.rule == rule), None)
