"""Writes tokcheck/knowledge/llamacpp_jinja.json from llama.cpp's source: what its template engine supports.

Usage: python scripts/generate_llamacpp_jinja.py PATH_TO_LLAMA_CPP
"""

import ast
import itertools
import json
import re
import sys
from pathlib import Path

TARGET = Path(__file__).parent.parent / "tokcheck/knowledge/llamacpp_jinja.json"
STRING = r'"(?:[^"\\]|\\.)*"'


def body_of(source, signature):
    """A function at the top level, without the lines that are only comments."""
    start = source.index(signature)
    return re.sub(r"(?m)^\s*//.*\n", "", source[start : source.index("\n}\n", start)])


def names_in(table):
    """The names in a table of built-ins, leaving out those whose code only says that it is not implemented."""
    entries = re.findall(r'(?ms)^ {8}\{"(\w+)", (.*?)(?=^ {8}\{"|\Z)', table)
    is_stub = re.compile(r"\w+_not_implemented\}|[^\n]*\n\s*(\(void\) ?args;\s*)?throw not_implemented").match
    return sorted({name for name, code in entries if not is_stub(code)})


def engine(common):
    values = (common / "jinja/value.cpp").read_text()
    everywhere = names_in(body_of(values, "const func_builtins & global_builtins()"))
    types = re.findall(r"const func_builtins & value_(\w+)_t::get_builtins", values)
    filters = body_of(values, "value apply_filter_by_name(")
    escapes = re.findall(r"\{'(\\?.)', '(\\.)'\}", (common / "jinja/lexer.h").read_text())
    return {
        "tags": sorted(set(re.findall(r'\bname == "(\w+)"', (common / "jinja/parser.cpp").read_text()))),
        "escapes": {ast.literal_eval(f"'{key}'"): ast.literal_eval(f"'{value}'") for key, value in escapes},
        "functions": [name for name in everywhere if not name.startswith("test_is_")],
        "tests": [name.removeprefix("test_is_") for name in everywhere if name.startswith("test_is_")],
        "methods": {name: names_in(body_of(values, f"& value_{name}_t::get_builtins")) for name in types},
        "filter_aliases": dict(re.findall(r'filter_id == "(\w+)"\) \{\s*filter_id = "(\w+)"', filters)),
        "text_filters": re.findall(r'filter_id == "(\w+)"', filters[filters.index("!input->is_undefined()") :]),
    }


def alternatives(node):
    """A condition as a list of alternatives, each of which maps texts to whether the template must hold them."""
    if isinstance(node, ast.Tuple):
        return [dict([ast.literal_eval(node)])]
    operands = [alternatives(value) for value in node.values]
    if isinstance(node.op, ast.Or):
        return list(itertools.chain(*operands))
    return [{text: it for part in parts for text, it in part.items()} for parts in itertools.product(*operands)]


def condition(code, parsers):
    code = re.sub(r"(is_\w+)\(src\)", lambda m: re.search(rf"(?s)bool {m[1]}\(.*?return (.*?);\n", parsers)[1], code)
    code = re.sub(rf"src\.find\(({STRING})\)\s*([!=])= std::string::npos", lambda m: f"({m[1]}, {m[2] == '!'})", code)
    return alternatives(ast.parse(f"({code.replace('&&', 'and').replace('||', 'or')})", mode="eval").body)


def handlers(common):
    """The templates that have code of their own, in the order in which they are recognised."""
    chat = (common / "chat.cpp").read_text()
    parsers = "\n".join(file.read_text() for file in sorted((common / "parsers").glob("*.cpp")))
    detection = body_of(chat, "common_chat_template_detect_params_init(const")
    for code, name in re.findall(r"(?s)\n    if \((.*?)\) \{\n.*?return common_chat_params_init_(\w+);", detection):
        if wrapper := re.search(rf"init_{name}\(const.*\n\s*return common_chat_params_init_(\w+)\(", chat):
            name = wrapper[1]
        body = body_of(parsers, f"common_chat_params common_chat_params_init_{name}(")
        thinking = (re.findall(r"data\.supports_thinking\s*= (\w+);", body) or ["false"])[0]
        if thinking not in ("true", "false"):
            thinking = re.search(rf"{thinking} = tmpl\.source\(\)\.find\(({STRING})\) !=", body)[1]
        before_prefill = body.partition("inputs.has_continuation()")[0]
        is_plain = re.search(r"data\.prompt\s*= common_chat_template_direct_apply_impl\(tmpl, inputs\);", body)
        yield {
            "name": name,
            "when": condition(code, parsers),
            "thinks": json.loads(thinking),
            "rewrites": not is_plain or len(re.findall(r"data\.prompt\b", before_prefill)) > 1,
            "renders_twice": "common_chat_template_generation_prompt_impl" in body,
        }


def generate(llama_cpp):
    common = Path(llama_cpp) / "common"
    return {**engine(common), "handlers": list(handlers(common))}


if __name__ == "__main__":
    TARGET.write_text(json.dumps(generate(sys.argv[1]), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
