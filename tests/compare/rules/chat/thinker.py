"""A tiny Qwen 3 over the BPE fixture's tokens, whose template reasons and calls tools."""

import json

import gguf
import numpy as np

from tests.compare.rules.weights.models import write_safetensors
from tests.support import FIXTURES, copy_folder, read_gguf

THINKER = (
    "{{ bos_token }}{% if tools %}<|im_start|>system\nCall these within <tool_call></tool_call>: {{ tools | tojson }}"
    "<|im_end|>\n{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content or '' }}"
    '{% for call in m.tool_calls or [] %}<tool_call>\n{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}\n</tool_call>{% endfor %}<|im_end|>\n{% endfor %}'
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
TAGS = ("</think>", "<tool_call>", "</tool_call>")
JUDGING_PROMPT = "<|im_start|>user\nDoes {document} answer {query}? Say yes or no.<|im_end|>\n<|im_start|>assistant\n"
WIDTH, ROWS = 64, 704
_SQUARES = ("self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down")
_NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")
_FIXTURE = read_gguf(FIXTURES / "bpe.gguf")


def _weights():
    random = np.random.default_rng(0)
    shapes = {f"model.layers.0.{name}_proj.weight": (WIDTH, WIDTH) for name in _SQUARES}
    shapes |= {f"model.layers.0.{name}.weight": (WIDTH,) for name in _NORMS}
    shapes |= {"model.embed_tokens.weight": (ROWS, WIDTH), "model.norm.weight": (WIDTH,)}
    return {name: random.normal("norm" in name, 0.1, shape).astype("f4") for name, shape in shapes.items()}


def thinker(target, template=THINKER, tags=TAGS, special=(), stops=("<|im_end|>",), files=None, **config):
    """`special` names the tags that are special tokens."""
    texts = [*_FIXTURE["tokenizer.ggml.tokens"]]
    texts += [tag for tag in dict.fromkeys(tags) if tag not in texts]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added = {i: {"content": texts[i], "special": texts[i] in special, **flags} for i in range(640, len(texts))}
    stop_ids = [texts.index(text) for text in stops]

    def configure(settings):
        settings["added_tokens_decoder"].update(added)
        settings.update(chat_template=template, eos_token=stops[0])

    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "head_dim": WIDTH, "vocab_size": ROWS}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    network = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "tie_word_embeddings": True}
    network |= {"max_position_embeddings": 8192, "rope_theta": 10000.0, "eos_token_id": stop_ids[0]}
    edits = {
        "tokenizer.json": lambda document: document["added_tokens"].extend({"id": i, **e} for i, e in added.items()),
        "tokenizer_config.json": configure,
        "config.json": lambda old: old.update(sizes | network | config),
        "generation_config.json": lambda old: old.update(eos_token_id=stop_ids),
    }
    folder = copy_folder(FIXTURES / "bpe", target, edits | (files or {}))
    write_safetensors(folder / "model.safetensors", _weights())
    return folder


def as_gguf(folder, path, keys=None, has_head=False):
    """A `thinker` as the converter writes it. A key that is set to None is left out."""
    settings, generation = (
        json.loads((folder / f"{name}_config.json").read_bytes()) for name in ("tokenizer", "generation")
    )
    added = [it for i, it in settings["added_tokens_decoder"].items() if int(i) >= 640]
    spare = [f"[PAD{i}]" for i in range(640 + len(added), ROWS)]
    sizes = {"block_count": 1, "attention.head_count": 1, "attention.head_count_kv": 1, "context_length": 8192}
    sizes |= dict.fromkeys(("feed_forward_length", "attention.key_length", "attention.value_length"), WIDTH)
    fields = {key.replace("llama.", "qwen3."): value for key, value in _FIXTURE.items() if "general." not in key}
    fields |= {f"qwen3.{key}": value for key, value in sizes.items()}
    fields |= {"qwen3.vocab_size": None, "qwen3.rope.dimension_count": None}
    fields |= {"tokenizer.chat_template": settings["chat_template"]}
    roles = zip(("eos", "eot", "eom"), generation["eos_token_id"], strict=False)
    fields |= {f"tokenizer.ggml.{role}_token_id": token_id for role, token_id in roles}
    fields["tokenizer.ggml.tokens"] = [*fields["tokenizer.ggml.tokens"], *(it["content"] for it in added), *spare]
    kinds = [3 if it["special"] else 4 for it in added]
    fields["tokenizer.ggml.token_type"] = [*fields["tokenizer.ggml.token_type"], *kinds, *[5] * len(spare)]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, 1)
    tensors = {names.get_name(name, (".weight",)): values for name, values in _weights().items()}
    head = {"cls.output.weight": tensors["token_embd.weight"][:2]} if has_head else {}
    return _write(path, "qwen3", fields | (keys or {}), tensors | head)


def reranker_gguf(folder, path, keys=None, has_head=True):
    ranking = {"qwen3.pooling_type": 4, "qwen3.classifier.output_labels": ["yes", "no"], "general.tags": ["reranker"]}
    ranking |= {"tokenizer.chat_templates": ["rerank"], "tokenizer.chat_template.rerank": JUDGING_PROMPT}
    return as_gguf(folder, path, ranking | (keys or {}), has_head)


def projector(path, width=WIDTH):
    keys = {"general.type": "mmproj", "clip.has_vision_encoder": True, "clip.vision.projection_dim": width}
    return _write(path, "clip", keys, {"mm.0.weight": np.ones((width, 32), "f4")})


def _write(path, architecture, fields, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in fields.items():
        if value is not None:
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
