"""Writes tokcheck/knowledge/reply_parsers.json, by giving every parser of vLLM the replies of every known template.

Usage: python scripts/generate_reply_parsers.py LLAMA_CPP_SOURCE, with the Python that has vLLM

The templates are those in llama.cpp's tree. The table also lists the parsers that read none of their forms.
"""

import json
import logging
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

os.environ |= {"VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1"}

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager

from tokcheck.runtimes.chat.conversations import ANSWER, CONVERSATIONS, PIER, REASONING, TOOL_NAME
from tokcheck.runtimes.chat.replies import TAG, ModelReply, form_of, replies_in
from tokcheck.runtimes.chat.sandbox import Renderer

TABLE = Path(__file__).resolve().parent.parent / "tokcheck/knowledge/reply_parsers.json"
_CALL = json.dumps({"name": TOOL_NAME, "arguments": {"pier": PIER}})
_IN_PYTHON = f'{TOOL_NAME}(pier="{PIER}")'
# The calls of families whose templates llama.cpp does not keep.
_MORE_CALLS = (
    f"[{_IN_PYTHON}]",
    f"<|python_start|>[{_IN_PYTHON}]<|python_end|>",
    f"<function_calls>{_IN_PYTHON}</function_calls>",
    f"[{_CALL}]",
    f"functools[{_CALL}]",
    f"<|tool_call|>[{_CALL}]",
    f"<function_call> {_CALL}",
    f"<tool_calls>[{_CALL}]</tool_calls>",
    f"<longcat_tool_call>{_CALL}</longcat_tool_call>",
    f"<|action_start|><|plugin|>{_CALL.replace('arguments', 'parameters')}<|action_end|>",
    f"<start_function_call>call:{TOOL_NAME}{{pier:<escape>{PIER}<escape>}}<end_function_call>",
)
# gpt-oss is read by the Harmony library, which downloads its vocabulary. vLLM uses it for that model in any case.
_HARMONY = {"call": "openai", "reasoning": "openai_gptoss"}


@cache
def tokenizer_with(tags):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    plain = Tokenizer(models.BPE({letter: place for place, letter in enumerate(letters)}, []))
    plain.pre_tokenizer, plain.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    plain.add_tokens(list(tags))
    return PreTrainedTokenizerFast(tokenizer_object=plain)


def parsed(reply, prompt, tokenizer, **names):
    """The reasoning, the content and the calls, as vLLM's chat route gets them."""
    arguments = reply.asked.template_arguments or {}
    tools = {"tools": list(reply.asked.tools), "tool_choice": "auto"} if reply.asked.tools else {}
    request = ChatCompletionRequest(messages=list(reply.asked.messages), chat_template_kwargs=arguments, **tools)
    config = SimpleNamespace(hf_config=SimpleNamespace(model_type=""), hf_overrides=None, hf_text_config=None)
    kind = ParserManager.get_parser(enable_auto_tools=True, **names)
    parser = kind(tokenizer, request.tools, chat_template_kwargs=arguments, model_config=config)
    parser.set_prompt_token_ids(tokenizer.encode(prompt[-200:]))
    reasoning, content, calls = parser.parse(reply.text, request, True, tokenizer.encode(reply.text))
    return (
        (reasoning or "").strip(),
        (content or "").strip(),
        [(it.name, json.loads(it.arguments)) for it in calls or ()],
    )


def reads_call(name, replies, prompts, tokenizer):
    """A family's parser may work only beside its namesake for reasoning."""
    call = replies["call"]
    trials = [(call._replace(text=call.own_part.strip()), {})]
    if name in ReasoningParserManager.list_registered():
        trials.append((call, {"reasoning_parser_name": name}))
    for reply, more in trials:
        with suppress(Exception):  # a parser raises whatever it likes on a tokenizer or a text that is not its own
            _, content, calls = parsed(reply, prompts.get("tools", ""), tokenizer, tool_parser_name=name, **more)
            if (content, calls) == ("", [(TOOL_NAME, {"pier": PIER})]):
                return True
    return False


def reads_reasoning(name, replies, prompts, tokenizer):
    wanted = {"reasoning": (REASONING, ANSWER, []), "answer": ("", ANSWER, [])}
    met = [reply for reply in replies.values() if reply.kind in wanted]
    with suppress(Exception):
        return all(
            parsed(it, prompts[it.asked.name], tokenizer, reasoning_parser_name=name) == wanted[it.kind] for it in met
        )
    return False


def families(llama_cpp):
    """The replies, the prompts and the tags of each."""
    renderer = Renderer()
    for file in sorted((llama_cpp / "models/templates").glob("*.jinja")):
        source = file.read_text("utf-8")
        rendered = renderer.render(source, {"bos_token": "<s>", "eos_token": "</s>"}, list(CONVERSATIONS.values()))
        yield replies_in(rendered), rendered.texts, source + "".join(rendered.texts.values())
    for text in _MORE_CALLS:
        yield {"call": ModelReply("call", CONVERSATIONS["tools"], text, "")}, {}, text


def generate(llama_cpp):
    kinds = {
        "call": (reads_call, ToolParserManager.list_registered()),
        "reasoning": (reads_reasoning, ReasoningParserManager.list_registered()),
    }
    table = {kind: {} for kind in kinds}
    for replies, prompts, text in families(llama_cpp):
        for kind, (reads, names) in kinds.items():
            if kind not in replies or (form := form_of(kind, replies)) in table[kind]:
                continue
            # A tag with a value in it, such as `<function=name>`, is text in every vocabulary.
            tags = tuple(sorted({tag for tag in TAG.findall(text + replies[kind].text) if "=" not in tag}))
            fitting = [name for name in sorted(names) if reads(name, replies, prompts, tokenizer_with(tags))]
            plain = [name for name in fitting if reads(name, replies, prompts, tokenizer_with(()))]
            if "<|channel|>" in form:
                fitting, plain = [_HARMONY[kind]], []
            if fitting:
                table[kind][form] = [fitting, plain]
    used = {kind: {name for fitting, _ in forms.values() for name in fitting} for kind, forms in table.items()}
    return table, {kind: sorted(set(names) - used[kind]) for kind, (_, names) in kinds.items()}


def as_text(table, unmatched):
    """A line for each form, so that a change shows as one."""
    sections = {**{kind: dict(sorted(forms.items())) for kind, forms in table.items()}, "without a form": unmatched}
    blocks = []
    for title, rows in sections.items():
        lines = [f"  {json.dumps(key, ensure_ascii=False)}: {json.dumps(value)}" for key, value in rows.items()]
        blocks.append(f' "{title}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(blocks) + "\n}\n"


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    TABLE.write_text(as_text(*generate(Path(sys.argv[1]))), "utf-8")
