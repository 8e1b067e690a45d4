"""The settings of a llama2.c model: those in its header, and those that run.c has built in."""

from __future__ import annotations

from tokcheck.model.artifact import Artifact
from tokcheck.readers.llama2c_model import Layout
from tokcheck.runtimes.llama2c.runtime import FIXED
from tokcheck.runtimes.network.config import NO_SCALING, ModelConfig, Rope
from tokcheck.runtimes.runtime import Setting


def llama2c_config(artifact: Artifact) -> ModelConfig:
    layout: Layout = artifact.content
    architecture = Setting("llama", FIXED, "default")
    head_size = Setting(layout.hidden // layout.heads, "header, n_heads", "default")
    return ModelConfig(
        "llama2.c",
        architecture,
        architecture,
        layers=Setting(layout.layers, "header, n_layers"),
        hidden=Setting(layout.hidden, "header, dim"),
        feed_forward=Setting(layout.feed_forward, "header, hidden_dim"),
        heads=Setting(layout.heads, "header, n_heads"),
        kv_heads=Setting(layout.kv_heads, "header, n_kv_heads"),
        head_size=head_size,
        epsilon=Setting(1e-5, FIXED, "default"),
        context=Setting(layout.context, "header, seq_len"),
        tied=Setting(layout.tied, "header, shared classifier"),
        rope=Rope(
            Setting(10000.0, FIXED, "default"), dimensions=head_size, scaling=Setting(NO_SCALING, FIXED, "default")
        ),
    )
