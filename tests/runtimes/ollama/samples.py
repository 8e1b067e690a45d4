"""Go templates with the prompts that Ollama 0.24 makes of them. Conformance checks each against the real one."""

from tokcheck.runtimes.chat.conversations import ANSWER, FOLLOW_UP, QUESTION, REASONING, SYSTEM

_PIER = r"""{"pier":{"type":"string","description":"The pier's name, such as \u003cÎle d'Yeu\u003e."}}"""
_ABOUT = "Look up the next ferry from a pier."
_TOOL = (
    f'{{"type":"function","function":{{"name":"find_ferry","description":"{_ABOUT}",'
    f'"parameters":{{"type":"object","required":["pier"],"properties":{_PIER}}}}}}}'
)


def _each(items, body):
    """Mentions what Ollama must see in order to pass messages and tools."""
    return f"{{{{ $_ := .Messages }}}}{{{{ $_ = .Tools }}}}{{{{ range {items} }}}}{body}{{{{ end }}}}"


def _calls(body):
    return _each(".Messages", f"{{{{ range .ToolCalls }}}}{body}{{{{ end }}}}")


# The template, the conversation, and the prompt or None for an error.
LANGUAGE = [
    ("[{{ .System }}|{{ .Prompt }}]", "system-turns", f"[{SYSTEM}|{QUESTION}]{ANSWER}[|{FOLLOW_UP}]"),
    ("{{ .Prompt }}>{{ .Response }}<end>", "turns", f"{QUESTION}>{ANSWER}<end>{FOLLOW_UP}>"),
    ("{{ .Prompt }}{{ if .Response }}>{{ .Response }}a{{ end }}b", "answer", f"{QUESTION}>{ANSWER}"),
    ("{{ .Prompt }}{{ $.Response }}<end>", "question", f"{QUESTION}<end>"),
    ("{{ .Prompt }}{{ if .Response }}{{ .Response }}{{ else }}x{{ end }}", "question", None),
    ("{{ json .Prompt }}", "question", None),
    ("{{ .Prompt }} {{ .Promt }}", "question", f"{QUESTION} <no value>"),
    ("{{ .Prompt }}", "tools", None),
    ('a \n{{- /* }} */ -}}\n b {{- 1 -}} {{ -1 }} {{ `\\n` }}{{ "\\t\\u00e9}}" }}', "question", "ab1-1 \\n\té}}"),
    (
        '{{ or "" 0 "x" }}{{ and 1 "" (index "" 5) }}{{ not nil }}{{ eq 1 2 1 }}{{ le 2 1 }}',
        "question",
        "xtruetruefalse",
    ),
    ('{{ len "é" }}{{ index "a" 0 }}{{ slice "abc" 1 2 }}{{ "x" | printf "%d%q" 3 }}', "question", '297b3"x"'),
    ('{{ print 1 2 "a" 3 }}{{ println 1.5 1000000.0 }}{{ range 2 }}{{ . }}{{ end }}', "question", "1 2a31.5 1e+06\n01"),
    (
        '{{ with "" }}a{{ else with "b" }}{{ . }}{{ end }}{{ $x := 1 }}{{ if 1 }}{{ $x := 2 }}{{ end }}{{ $x }}',
        "question",
        "b1",
    ),
    ('{{ eq 1 "1" }}', "question", None),
    (_each("$i, $m := .Messages", "{{ if gt $i 1 }}{{ break }}{{ end }}{{ $m.Role }}"), "turns", "userassistant"),
    (_each(".Messages", "{{ len (slice $.Messages 1) }}{{ (index $.Messages 0).Role }}"), "question", "0user"),
    (_each(".Messages", "{{ .content }}"), "question", None),
    (_each(".Messages", "{{ index $.Messages 1 }}"), "question", None),
    (_each(".Messages", "{{ . }}{{ currentDate }}"), "question", f"{{user {QUESTION}  [] []  }}2025-03-14"),
    (_each(".Messages", "{{ .Content }}|"), "picture", f"[img-0]\n\n{QUESTION}|"),
    (_each(".Messages", "{{ $.Think }}{{ $.IsThinkSet }}{{ $.ThinkLevel }}"), "question", "falsefalse"),
    (
        _each(".Messages", "{{ if .Thinking }}<t>{{ .Thinking }}{{ $.Think }} {{ $.ThinkLevel }}</t>{{ end }}"),
        "reasoning",
        f"<t>{REASONING}true medium</t>",
    ),
    (_each(".Tools", "{{ $.Tools }}{{ json . }}"), "tools", f"[{_TOOL}]{_TOOL}"),
    (_each(".Tools", "{{ .Function }}"), "tools", f"{{find_ferry {_ABOUT} {{object <nil> <nil> [pier] {_PIER}}}}}"),
    (
        _each(
            ".Tools",
            "{{ range $k, $p := .Function.Parameters.Properties }}{{ $k }} {{ $p.Type }} "
            "{{ $p | toTypeScriptType }} {{ len $p.Type }}{{ end }}",
        ),
        "tools",
        "pier string string 1",
    ),
    (_calls("{{ .Function.Arguments }}{{ .Function.Index }}"), "tool-calls", '{"pier":"North"}0{"pier":"South"}0'),
    (_calls("{{ json .Function }}"), "tool-call-text", '{"Index":0,"Name":"find_ferry","Arguments":{"pier":"North"}}'),
    (_each(".Messages", "{{ .ToolName }}{{ .ToolCallID }}"), "tool-call", "find_ferrycall12345"),
]
INVALID = [
    "{{ range .Messages }}{{ .Content }}",
    "{{ if .System }}a{{ else }}b{{ else }}c{{ end }}",
    "{{ .Prompt }}{{ end }}",
    "{{ .Prompt }",
    "{{ .Prompt | trim }}",
    "{{ bos_token }}",
    "{{ if 1 }}{{ $x := 1 }}{{ end }}{{ $x }}",
    "{{ if .Role == 1 }}{{ end }}",
    "{{ if (eq 1 1 }}{{ end }}",
    "{{ break }}",
    "{{ }}",
    '{{ "\\q" }}',
    "{{/* a */ }}",
    "{{ $i + 1 }}",
]
