"""llama.cpp's own chat code, through a small driver linked against the library in llama-cpp-python's install."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path

from tests.conformance.conftest import cached, digest, installed, run, unavailable

SOURCE = Path(__file__).with_name("chat_driver.cpp")


def build_driver(llama_source):
    libraries = installed(Path(sysconfig.get_path("platlib"), "lib", "libllama-common.so")).parent
    compiler = shutil.which("c++") or unavailable("there is no C++ compiler")
    includes = [f"-I{llama_source / folder}" for folder in ("common", "include", "ggml/include", "vendor")]
    linking = [f"-L{libraries}", f"-Wl,--disable-new-dtags,-rpath,{libraries}", "-lllama-common", "-lllama"]
    key = digest([SOURCE, llama_source / "common/chat.h", llama_source / "common/chat.cpp"], str(libraries))
    return cached(
        Path("chat-driver", key),
        lambda target: run(compiler, "-std=c++17", "-O0", *includes, SOURCE, "-o", target, *linking),
    )


def request_for(conversation):
    return {
        "messages": conversation.messages,
        "tools": conversation.tools,
        "add_generation_prompt": conversation.add_generation_prompt,
        "chat_template_kwargs": conversation.template_arguments or {},
    }


def real_prompts(driver, gguf, templates, conversations):
    """For each template, the prompts by conversation, with None for a failure. None if the server would not start.

    An empty template stands for the GGUF's own.
    """
    requests = list(map(request_for, conversations))
    jobs = "".join(json.dumps({"template": text, "requests": requests}) + "\n" for text in templates)
    done = subprocess.run([driver, gguf], input=jobs.encode(), capture_output=True, check=True)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(templates)
    return [None if "refused" in answer else _by_name(conversations, answer["results"]) for answer in answers]


def _by_name(conversations, results):
    return {
        conversation.name: bytes.fromhex(result["prompt"]).decode(errors="surrogateescape")
        if "prompt" in result
        else None
        for conversation, result in zip(conversations, results, strict=True)
    }
