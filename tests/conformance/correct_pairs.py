"""The corpus's conversions that the real runtimes show to be correct."""

CORRECT_PAIRS = [
    *((f"hf/{name}", f"converted/{name}.gguf") for name in ("llama-2", "qwen3", "gemma-3", "mistral-7b-instruct-v0.3")),
    *(
        (f"published/{name}", f"published/{name}.gguf")
        for name in ("chatglm3-6b", "qwen2.5-instruct", "wizardcoder-15b")
    ),
    ("hf/llama-2", "gguf/llama-spm.gguf"),
    ("hf/falcon", "gguf/falcon.gguf"),
]
