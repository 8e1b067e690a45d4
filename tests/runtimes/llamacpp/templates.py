"""Small templates that use all of llama.cpp's Jinja. real_prompts.json holds what the real engine makes of each.

After a change here, run `make conformance ARGS='-k recorded_prompts'` with TOKCHECK_RECORD=1.
"""

from pathlib import Path

from tokcheck.runtimes.chat.conversations import CONVERSATIONS

RECORDING = Path(__file__).with_name("real_prompts.json")
BOS = "<|begin_of_text|>"
ENDS = {"bos_token": BOS, "eos_token": "<|im_end|>"}
QUESTION = [CONVERSATIONS["question"]]

STATEMENTS = [
    "a{% if true %}\n b\n  {% endif %}\n{# c #}\n {{- 1 -}} \r\n{{ 2 }}\n",
    "{% for a in [1, 2, 3] %}{{ a }}{% if a == 2 %}lost{% break %}{% endif %}{% else %}none{% endfor %}",
    "{% for a in [1] %}{% continue %}{% else %}none{% endfor %}",
    "{% for k, v in {'a': {'b': 1}} if v %}{{ k }}{{ loop.revindex }}{{ loop.previtem }}{% endfor %}",
    "{% macro m(a, b=2, c=3) %}{{ a }}{{ b }}{{ c }}{{ d }}{% endmacro %}{% set d = 4 %}{{ m(1, c=5) }}{{ m(*[7]) }}",
    "{% macro m() %}<{{ caller(1) }}>{% endmacro %}{% call(a) m() %}{{ a }}{% endcall %}",
    "{% set l = [] %}{{ l.append(1) }}{{ l.append(2) }}{% set a, b = l %}{{ b }}",
    "{% set n = namespace(a=1) %}{% for i in range(3) %}{% set n.a = n.a + i %}{% endfor %}{{ n.a }}",
    "{% filter upper %}a{% endfilter %}{% set s %} b {% endset %}{{ s | trim }}{{ '\\xe9' }}",
    "{{ 'héllo'[1:2] }}{{ 'abc'[::-1] }}{{ 'abc'[-1] }}{{ [1, 2, 3][-9::-1] }}{{ [1, 2, 3][2:-1:-1] }}",
    "{{ {'é': [1.0, {}], 'a': none} | tojson(indent=2, sort_keys=true, ensure_ascii=true) }}",
    "{{ '\\na\\n\\nb\\n' | indent(2, blank=true) }}{{ 1 ~ 'a' + 2 }}{{ 1 < 2 < 2 }}",
    "{{ 1 if 1 is odd else 2 }}{{ 'a' is defined if true else 0 }}",
    *("{% raw %}a{% endraw %}", "{%+ if true %}{% endif %}", "{{ '\\d' }}", "{{ (1,) }}", "{{ 1e3 }}", "{% if 1 %}"),
]
_EXPRESSIONS = [
    *("'a b' | title", "'aB' | capitalize", "'aB' | lower", "' a ' | trim", "'xax'.strip('x')", "'a,b'.split(',')"),
    *("'a b c'.rsplit(' ', 1)", "'aba' | replace('a', 'c')", "'aba'.replace('a', 'c', 1)", "'{}-{}'.format(1, 'b')"),
    *("'12x' | int", "'x' | int(4)", "'1.5x' | float", "'ab'.startswith('a')", "'a' | safe", "'é' | length"),
    *("-2.5 | abs", "2.5 | int", "3 | float", "2.5 | string", "none | default('d')", "'' | default('d', true)"),
    *("nothing | upper", "nothing | join(',')", "nothing | length", "nothing | first", "none | list", "nothing.a"),
    *("[2, 1, 2] | sort", "[2, 1, 2] | unique", "[2, 1] | min", "[2, 1] | max", "[2, 1] | sum", "[2, 1] | join('-')"),
    *("[2, 1] | first", "[2, 1] | last", "[2, 1] | reverse", "(2, 1) | list", "[2, 1].pop()", "(2, 1).append(3)"),
    *(
        "[2, 1, 3] | slice(0, 2)",
        "[2, 0, 1] | select",
        "[2, 1] | reject('odd')",
        "['a'] | map('upper')",
        "[[1]] | join",
    ),
    *("[{'a': 1}, {'a': 2}] | selectattr('a', 'gt', 1)", "[{'a': 1}] | map(attribute='a')", "[1] | groupby('a')"),
    *(
        "{'b': 1, 'a': 2} | dictsort",
        "{'a': 1}.get('b', 2)",
        "{'a': 1}.keys()",
        "{'a': 1}.values()",
        "{'a': 1} | items",
    ),
    *("dict([('a', 1)], b=2)", "range(1, 7, 2)", "strftime_now('%%')", "raise_exception('no')", "{'a': 1} == {'a': 1}"),
    *("6 is divisibleby(3)", "none is sameas(none)", "2 is eq(2)", "2 is even", "'a' is lower", "'A' is upper"),
    *("1 is in([1])", "'odd' is test", "true is true", "0 is false", "'a' is string", "1 is nonsense"),
    *("7 // 2", "7 % 4", "7 / 2", "2 ** 3", "'a' * 2", "[1] + [2]", "'a' in 'ab'", "'a' not in {'a': 1}", "1 - 'a'"),
    *("not 1 or 2 and 3", "-(1)", "'a' < 'b'", "1 != 1.0", "{1: 'a'}[1]", "[1, 2][5]", "(1, 2)", "'a' 'b'"),
    *("[2, 1, 3] | slice(0, 2, 1)", "[1 if none else 2]", "not nothing", "not range", "not (none | default(a=1))"),
    *("messages.'a'", "messages.(1 + 1)", "[1] | first.a", "[1] | map(attribute=0) | join", "'a'.split('a', a=1)"),
    *("{'a': 'b'} | string", "[1, 2][::2:]"),
]
TEMPLATES = [*STATEMENTS, *(f"{{% set v = {it} %}}<{{{{ v }}}}|{{{{ tojson(v) }}}}>" for it in _EXPRESSIONS)]
