"""The laws of embedders, of rerankers and of models that take pictures."""
