"""A release with an odd file in it, and a model whose every text is markup."""

import shutil

from tests.support import FIXTURES, read_gguf, rewrite_gguf

REFERENCE, HEALTHY, FAULTY = FIXTURES / "bpe", FIXTURES / "bpe.gguf", FIXTURES / "bpe-faulty.gguf"
FORMATS = ("text", "json", "sarif", "github", "markdown", "html")
MARKUP = (
    "\n::error::planted\r\x1b[2J\x9b\u202e##[error]planted",
    "`<script>alert(1)</script><img src=x>",
    "`` ![i](x.png) [l](y) www.example.org a@example.org",
    "a|b\\|c\n```\n# planted %0A",
)
MARKED_NAME = "::error::planted `<img src=x>|[l](y),\x1b[2J\n::a##[b].gguf"


def projector(target):
    keys = {key: None for key in read_gguf(HEALTHY) if key.startswith("tokenizer.")}
    return rewrite_gguf(HEALTHY, target, {**keys, "general.architecture": "clip"})


def release(folder):
    """Twelve quants, of which Q3 and Q7 are faulty and Q9 is cut short, and a projector."""
    folder.mkdir()
    for number in range(12):
        shutil.copy(FAULTY if number in (3, 7) else HEALTHY, folder / f"tiny-Q{number}.gguf")
    (folder / "tiny-Q9.gguf").write_bytes(HEALTHY.read_bytes()[:300])
    projector(folder / "mmproj.gguf")
    return folder


def marked_up(target):
    """Its last tokens, which are special, and its chat template hold MARKUP."""
    changes = {
        "tokenizer.ggml.tokens": lambda tokens: [*tokens[: -len(MARKUP)], *MARKUP],
        "tokenizer.chat_template": lambda template: "".join(MARKUP) + template,
    }
    return rewrite_gguf(HEALTHY, target, changes)
