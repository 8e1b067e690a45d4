"""Models on the Hugging Face Hub. Only `names` may be imported by a local run: the rest loads huggingface_hub."""
