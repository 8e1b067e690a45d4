"""What to write in place of a construct that llama.cpp lacks, so that both it and Python's Jinja run it."""

from __future__ import annotations

from tokcheck.editing.jinja.spellings import FILTERS, METHODS, TESTS
from tokcheck.runtimes.chat.results import Construct

# By `Construct.feature`. Each is an expression that gives the same in both engines.
EXPRESSIONS = {
    **{name: form.format("x", "new", "n", s="s") for name, form in (METHODS | FILTERS | TESTS).items()},
    "join": "items | join(s)",
    "splitlines": "s.split('\\n')",
    "islower": "s is lower",
    "isupper": "s is upper",
    "arguments of startswith": "s.startswith(x) or s.startswith(y)",
    "arguments of endswith": "s.endswith(x) or s.endswith(y)",
    "arguments of format": "s ~ x",
    "arguments of default": "s | default('')",
    "default": "(s if s is defined else x)",
    "operator %": "s ~ x",
    "operator ~": "(n | string) ~ (n | string)",
    "syntax **": "n * n",
    "round": "(n + 0.5) | int",
    "truncate": "s[:n]",
    "wordcount": "s.split(' ') | select | list | length",
    "escape": "s | replace('&', '&amp;') | replace('<', '&lt;') | replace('>', '&gt;')",
    "cycle": "items[n % (items | length)]",
    "groupby": "items | map(attribute=x) | unique | list",
    "test ==": "items | select('equalto', x) | list",
    "test !=": "items | reject('equalto', x) | list",
}
_SENTENCES = {
    "index": "find the place in a loop, and keep `loop.index0` in a `namespace`",
    "loop": "loop over `range(s | length)`, and take `s[i]`",
    "tag raw": "write the text as a string, as in `{{ '{{' }}`",
    "tag with": "use `{% set %}`",
    "\\u": "write the character itself",
    "\\": "double the backslash",
    "syntax +": "leave the `+` out of the tag, and write the white space as a string",
    "syntax )": "write a list in place of a tuple that is empty or ends in a comma",
    "syntax %}": "put the test before an `if` in parentheses",
    "method as value": "write the key in brackets, as in `x['items']`",
    "macro arguments": "pass every argument of the macro, in order",
    "": "test the value first, as in `{% if x is defined and x %}`; llama.cpp leaves unused variables undefined",
}


def portable_spelling(construct: Construct) -> str:
    if construct.feature in EXPRESSIONS:
        return f"write it as in `{EXPRESSIONS[construct.feature]}`, which both engines run"
    return _SENTENCES.get(construct.feature, "write it with `if`, `for`, `set`, `~`, slices, `split` and `replace`")
