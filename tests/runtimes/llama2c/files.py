"""Writes llama2.c's files by their documented layout."""

import json
import struct

import numpy as np
import sentencepiece

from tests.support import FIXTURES, copy_folder

HIDDEN, FEED_FORWARD, LAYERS, HEADS, KV_HEADS, CONTEXT, GROUP = 64, 96, 2, 4, 2, 32, 32
HEAD_SIZE = HIDDEN // HEADS
PIECES = sentencepiece.SentencePieceProcessor(str(FIXTURES / "spm/tokenizer.model"))


def tokenizer_entries():
    texts = [PIECES.id_to_piece(i).replace("▁", " ") for i in range(PIECES.vocab_size())]
    texts[1:3] = [f"\n{text}\n" for text in texts[1:3]]
    return [[text.encode(), PIECES.get_score(i)] for i, text in enumerate(texts)]


def write_tokenizer(path, entries):
    body = b"".join(struct.pack("<fI", score, len(text)) + text for text, score in entries)
    path.write_bytes(struct.pack("<I", max(len(text) for text, _ in entries)) + body)
    return path


def random_weights():
    """Under Hugging Face's names."""
    random = np.random.default_rng(0)
    shapes = {
        "input_layernorm": (HIDDEN,),
        "post_attention_layernorm": (HIDDEN,),
        **{f"self_attn.{name}_proj": (HIDDEN, HIDDEN) for name in "qo"},
        **{f"self_attn.{name}_proj": (KV_HEADS * HEAD_SIZE, HIDDEN) for name in "kv"},
        **{f"mlp.{name}_proj": (FEED_FORWARD, HIDDEN) for name in ("gate", "up")},
        "mlp.down_proj": (HIDDEN, FEED_FORWARD),
    }
    named = {f"model.layers.{layer}.{name}": shape for layer in range(LAYERS) for name, shape in shapes.items()}
    named |= dict.fromkeys(("model.embed_tokens", "lm_head"), (PIECES.vocab_size(), HIDDEN)) | {"model.norm": (HIDDEN,)}
    return {f"{name}.weight": random.normal(0, 0.3, shape).astype("<f4") for name, shape in named.items()}


def write_source(target, weights, **settings):
    sizes = {"hidden_size": HIDDEN, "intermediate_size": FEED_FORWARD, "num_hidden_layers": LAYERS}
    sizes |= {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "max_position_embeddings": CONTEXT}
    sizes |= {"rms_norm_eps": 1e-5, "rope_theta": 10000.0, "tie_word_embeddings": False, "head_dim": HEAD_SIZE}
    ends = np.cumsum([0, *(values.nbytes for values in weights.values())]).tolist()
    index = {
        name: {"dtype": "F32", "shape": values.shape, "data_offsets": ends[place : place + 2]}
        for place, (name, values) in enumerate(weights.items())
    }
    header = json.dumps(index).encode()
    data = struct.pack("<Q", len(header)) + header + b"".join(values.tobytes() for values in weights.values())
    edits = {"config.json": lambda config: config.update(sizes | settings), "model.safetensors": data}
    return copy_folder(FIXTURES / "spm", target, edits)


def interleaved(matrix, heads):
    return matrix.reshape(heads, 2, -1, HIDDEN).swapaxes(1, 2).reshape(matrix.shape)


def write_model(
    path, weights, version, order_q=lambda m: interleaved(m, HEADS), order_k=lambda m: interleaved(m, KV_HEADS)
):
    def layers(name, order=lambda values: values):
        return [order(weights[f"model.layers.{layer}.{name}.weight"]) for layer in range(LAYERS)]

    attention = [*layers("self_attn.q_proj", order_q), *layers("self_attn.k_proj", order_k)]
    attention += [*layers("self_attn.v_proj"), *layers("self_attn.o_proj")]
    feed_forward = [*layers("mlp.gate_proj"), *layers("mlp.down_proj"), *layers("mlp.up_proj")]
    first, second = layers("input_layernorm"), layers("post_attention_layernorm")
    embedding, last, output = (weights[f"{name}.weight"] for name in ("model.embed_tokens", "model.norm", "lm_head"))
    numbers = [HIDDEN, FEED_FORWARD, LAYERS, HEADS, KV_HEADS, len(embedding), CONTEXT]
    if version == 0:
        numbers[5] *= -1
        header, rope = struct.pack("<7i", *numbers), np.zeros(CONTEXT * HEAD_SIZE, "<f4")
        tensors = [embedding, *first, *attention, *second, *feed_forward, last, rope, output]
    else:
        header = (b"24ka" + struct.pack("<8i?i", version, *numbers, False, GROUP * (version == 2))).ljust(256, b"\0")
        tensors = [*first, *second, last, embedding, *attention, *feed_forward, output]
    path.write_bytes(header + b"".join(_quantized(t) if version == 2 and t.ndim > 1 else t.tobytes() for t in tensors))
    return path


def _quantized(matrix):
    groups = matrix.reshape(-1, GROUP)
    scales = np.abs(groups).max(axis=1, keepdims=True) / 127
    return np.round(groups / scales).astype("i1").tobytes() + scales.astype("<f4").tobytes()
