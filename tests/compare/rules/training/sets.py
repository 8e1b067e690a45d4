"""Training sets that TRL refuses or mistrains on, each with its rule and the rows of its cleaned copy."""

import json


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ASKED, ANSWERED, REFUSED = said("user", "hello"), said("assistant", "yes"), said("assistant", "no")
CHAT = [ASKED, ANSWERED]
SOUND = {"messages": CHAT}
SHAREGPT = [{"from": "human", "value": "hello"}, {"from": "gpt", "value": "yes"}]
TOOL = {"type": "function", "function": {"name": "look", "description": "Finds it.", "parameters": {"type": "object"}}}
OPTIONS = {"enable_thinking": False}
SHAPE = "data-shape-refused"


def calling(arguments, content=""):
    call = {"type": "function", "function": {"name": "look", "arguments": arguments}}
    return {"messages": [ASKED, said("assistant", content, tool_calls=[call])], "tools": [TOOL]}


# By name: the rule, the rows, and the rows after a safe `fix`.
MENDED = {
    "prompt beside messages": (SHAPE, [{"prompt": "hello", **SOUND}], [{"original_prompt": "hello", **SOUND}]),
    "prompt beside text": (SHAPE, [{"prompt": "a", "text": "b"}], [{"original_prompt": "a", "text": "b"}]),
    "response": (SHAPE, [{"prompt": "a", "response": " b"}], [{"prompt": "a", "completion": " b"}]),
    "text beside a completion": (
        SHAPE,
        [{"prompt": "a", "completion": " b", "text": "a b"}],
        [{"prompt": "a", "completion": " b", "original_text": "a b"}],
    ),
    **{name: (SHAPE, [{name: CHAT}], [SOUND]) for name in ("conversations", "conversation", "content", "Messages")},
    "messages as JSON": (SHAPE, [{"messages": json.dumps(CHAT)}], [SOUND]),
    "from and value": (SHAPE, [{"messages": SHAREGPT}], [SOUND]),
    "ShareGPT": ("data-role-unknown", [{"conversations": SHAREGPT}], [SOUND]),
    "roles": ("data-role-unknown", [SOUND, {"messages": [said("User", "hello"), said("bot", "yes")]}], [SOUND] * 2),
    "Alpaca": (SHAPE, [{"id": 1, "instruction": "hello", "input": "", "output": "yes"}], [{"id": 1, **SOUND}]),
    "options in some rows": (
        SHAPE,
        [SOUND | {"chat_template_kwargs": OPTIONS}, SOUND],
        [SOUND | {"chat_template_kwargs": OPTIONS}, SOUND | {"chat_template_kwargs": {}}],
    ),
    "options as JSON": (
        SHAPE,
        [SOUND | {"chat_template_kwargs": json.dumps(OPTIONS)}],
        [SOUND | {"chat_template_kwargs": OPTIONS}],
    ),
    "empty tools": (SHAPE, [SOUND | {"tools": ""}], [SOUND | {"tools": None}]),
    "a number": (SHAPE, [{"text": 42}], [{"text": "42"}]),
    "a text prompt with whole conversations": (
        SHAPE,
        [{"prompt": "hello", "chosen": CHAT, "rejected": [ASKED, REFUSED]}],
        [{"original_prompt": "hello", "chosen": CHAT, "rejected": [ASKED, REFUSED]}],
    ),
    "a text prompt with answers": (
        SHAPE,
        [{"prompt": "hello", "chosen": [ANSWERED], "rejected": [REFUSED]}],
        [{"prompt": [ASKED], "chosen": [ANSWERED], "rejected": [REFUSED]}],
    ),
    "a text completion": (
        SHAPE,
        [{"prompt": [ASKED], "completion": "yes"}],
        [{"prompt": [ASKED], "completion": [ANSWERED]}],
    ),
    "parts": (
        "data-text-garbled",
        [{"messages": [ASKED, said("assistant", [{"type": "text", "text": "y"}, {"type": "text", "text": "es"}])]}],
        [SOUND],
    ),
    "arguments as JSON": ("data-text-garbled", [calling('{"for": "é"}')], [calling({"for": "é"})]),
    "a stop in the answer": (
        "data-marker-in-content",
        [{"messages": [ASKED, said("assistant", "yes<|im_end|>\n")]}],
        [SOUND],
    ),
    "a doubled BOS": (
        "data-bos-doubled",
        [{"text": "<|begin_of_text|>a"}, {"text": "b"}],
        [{"text": "a"}, {"text": "b"}],
    ),
    "a space after the prompt": (
        "data-prompt-not-prefix",
        [{"prompt": "say ", "completion": "the"}, {"prompt": "say ", "completion": "1"}],
        [{"prompt": "say", "completion": " the"}, {"prompt": "say ", "completion": "1"}],
    ),
}
# By name: the rule, and a row that `fix --unsafe` drops from among sound ones.
DROPPED = {
    "invalid tools": (SHAPE, SOUND | {"tools": "[{"}),
    "another form": (SHAPE, {"text": "hello"}),
    "no answer": ("data-mask-empty", {"messages": [ASKED]}),
    "a marker": ("data-marker-in-content", {"messages": [ASKED, said("assistant", "a<|im_start|>b")]}),
    "a picture": ("data-text-garbled", {"messages": [said("user", [{"type": "image"}]), ANSWERED]}),
    "an unknown role": ("data-role-unknown", {"messages": [said("narrator", "a"), *CHAT]}),
    "no conversation": ("data-row-unreadable", {"messages": 7}),
}
WRITES_TOOLS = (
    "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function.name }} {{ c.function.arguments | tojson }}"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
