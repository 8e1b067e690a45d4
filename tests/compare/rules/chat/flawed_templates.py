"""ChatML with faults that `fix` mends."""

BOS = "<|begin_of_text|>"
TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
CALLS = "{% for c in m.tool_calls or [] %}<call>{{ c.function.arguments | tojson }}</call>{% endfor %}"


def chatml(content="{{ m.content }}", opening="{{ bos_token }}"):
    return opening + "{% for m in messages %}" + TURN.replace("{{ m.content }}", content) + "{% endfor %}" + PROMPT


NOT_PORTABLE = [
    "m.content[m.content.find('</think>') + 1:]",
    "m['content'][:m['content'].rfind('e')]",
    "m.content.count('e') * 2",
    "[1, 2, 1].count(1)",
    "m.content.partition('</think>')[2]",
    "m.content.rpartition(' ')[0].strip()",
    "m.content.removeprefix('When ').removesuffix('?')",
    "m.content.removesuffix('')",
    "m.content.isspace()",
    "', '.join(m.content.split(' ') + ['z'])",
    "m.content.replace('e', 'E', 1)",
    "m.content | trim | replace('e', 'E', 2)",
    "m.content.startswith(('When', 'Is'))",
    "not m.content.endswith(('?', '.'))",
    "m.content | reverse | length",
    "m.content | trim | first",
    "loop.index is le(2)",
    "'caf\\u00e9 \\u0027 \\d'",
]
DOUBLED_BOS = [
    "{{ bos_token }}{{ bos_token }}",
    "{{- bos_token -}}\n{{- bos_token -}}\n",
    "{{ bos_token + bos_token }}",
    BOS + "{{ bos_token }}",
    "\n{{ bos_token }}",
    "{{ '\\n' + bos_token }}",
    "{% set x = 1 %} {{ bos_token }}",
    "{{ bos_token }}{{ bos_token }}{{ '" + BOS + "' }}",
]
