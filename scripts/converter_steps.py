"""Reduces the methods of one of the converter's model classes to the steps that can fail or set a stop token.

The steps are described in tokcheck/runtimes/llamacpp/converter/vocabulary.py, which runs them. They are recognised by
the converter's own spelling, so after an upgrade look for new `unknown` steps in the generated table.
"""

from __future__ import annotations

import ast
import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

Step = list[Any]

# Tests whose outcome is fixed for a plain run on one folder, or that tokcheck can answer from the configs.
_TESTS: dict[str, Any] = {
    "self.is_mistral_format": False,
    "self.target_model_dir is None": True,
    "original_dir_model is not None": False,
    "getattr(self, 'is_eagle3', False)": ["setting", "draft_vocab_size"],
    "self._is_hybriddna()": ["class", "HybridDNATokenizer"],
    "self._tokenizer_is_xlmroberta": ["algorithm", "unigram"],
    # Both branches only copy the tokens that were loaded before.
    "isinstance(tokenizer, SentencePieceProcessor)": False,
}
_TEST_FORMS = {
    "class": r"tokenizer_class == '(\w+)'",
    "outer": r"self\.origin_hf_arch == '(\w+)'",
    "origin": r"'(.*)' in self\.hparams\.get\('_name_or_path', ''\)",
    "size": r"self\.hparams\.get\('vocab_size', (\d+)\) == \1",
    "stated_size": r"self\.hparams\.get\('vocab_size', 32000\) == (\d+)",
    "spm_type": r"sentencepiece_model\.trainer_spec\.model_type == (\d)",
}
# Assertions that only narrow a type or restate what the code has just built.
_ALWAYS_TRUE = re.compile(r".* is not None|len\(tokens\) == .*|isinstance\(.*|tokenizer_path\.name == .*")
_RANGE_GUARD = "token_id >= vocab_size"
# The ways to set a stop token, and whether each replaces the one that the folder's files gave that role.
_STOP_SETTERS = {
    r"\w+\._set_special_token\('(eo[stm])', (.*)\)": False,
    r"\w+\.special_token_ids\['(eo[stm])'\] = (.*)": True,
    r"self\.gguf_writer\.add_(eo[stm])_token_id\((.*)\)": True,
}
# Where the id comes from, once its variables have been replaced by their values.
_STOP_SOURCES = {
    "id": r"(\d+)",
    "text": r"\w+\.(?:get_added_vocab\(\)\[|special_tokens\[|convert_tokens_to_ids\()'([^']+)'[\])]",
    "setting": r"self\.hparams(?:\[|\.get\()'(\w+)'[\])]",
    "first_listed": r"self\.hparams\.get\('(\w+)'\)\[0\]",
    "first_listed_but_bos": r"\[e for e in self\.hparams\.get\('(\w+)'\) if e != .*bos_token_id.*\]\[0\]",
    "first_of_several_for_generation": r"json\.load\(f\)\.get\('(eos_token_id)'\)\[0\]",
}


@cache
def _body(function: Callable[..., Any]) -> list[ast.stmt]:
    definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    assert isinstance(definition, ast.FunctionDef)
    return definition.body


class Method:
    """A method as one class inherits it."""

    def __init__(self, model: type, name: str, after: type | None = None) -> None:
        order = model.__mro__[model.__mro__.index(after) + 1 :] if after else model.__mro__
        self.model, self.name = model, name
        self.owner = next(each for each in order if name in vars(each))
        self.function = inspect.unwrap(getattr(self.owner, name))
        self.body = _body(getattr(self.function, "__func__", self.function))
        self._paths: dict[str, str] = {}

    def callee(self, call: ast.Call) -> Method | None:
        """The model's method that this call runs, if it runs one."""
        if not isinstance(call.func, ast.Attribute):
            return None
        holder, name = ast.unparse(call.func.value), call.func.attr
        if holder == "super()":
            return Method(self.model, name, self.owner)
        if holder == "self":
            return Method(self.model, name) if inspect.isfunction(getattr(self.model, name, None)) else None
        if call.args and ast.unparse(call.args[0]) == "self" and holder.endswith("Model"):
            other = self.function.__globals__.get(holder)
            return Method(other, name) if other else None
        return None

    def steps(self) -> list[Step]:
        steps = self._block(self.body)
        if steps[-1:] == [["return"]]:
            steps.pop()
        return [["call", steps]] if _returns(steps) else steps

    def _block(self, statements: list[ast.stmt]) -> list[Step]:
        return [step for statement in statements for step in self._statement(statement)]

    def _statement(self, node: ast.stmt) -> Iterator[Step]:
        text = ast.unparse(node)
        if isinstance(node, ast.If):
            yield from self._branch(node)
        elif isinstance(node, ast.Try):
            body = self._block(node.body)
            if node.handlers and body:
                caught = re.findall(r"\w+", ast.unparse(node.handlers[0].type or ast.Name("Exception")))
                yield ["try", body, caught, self._block(node.handlers[0].body)]
            else:
                yield from body
        elif isinstance(node, ast.With):
            yield from (step for item in node.items for step in self._expression(item.context_expr))
            yield from self._block(node.body)
        elif isinstance(node, ast.For):
            yield from _loop(node)
            inner = (each for each in ast.walk(node) if isinstance(each, ast.Expr | ast.Assign))
            yield from (step for each in inner for step in self._stop_token(each))
        elif isinstance(node, ast.Assert):
            yield from self._assertion(node)
        elif isinstance(node, ast.Raise) or text.startswith("sys.exit("):
            yield ["raise", "FileNotFoundError" if text.startswith("raise FileNotFoundError") else "Exception"]
        elif text.startswith("self.dir_model ="):
            yield ["unknown"]
        elif isinstance(node, ast.Assign) and (file := self._file(node.value)):
            name = ast.unparse(node.targets[0])
            if self._paths.get(name, file) != file:
                yield ["instead", self._paths[name], file]
            self._paths.setdefault(name, file)
        elif text == "vocab_size = -(vocab_size // -pad_vocab) * pad_vocab":
            source = "\n".join(map(ast.unparse, self.body))
            yield ["pad", int(re.findall(r"'pad_vocab_size_multiple'(?:, |\] = )(\d+)", source)[0])]
        elif not isinstance(node, ast.FunctionDef):
            yield from self._expression(node)
            yield from self._stop_token(node)
            if isinstance(node, ast.Return):
                yield ["return"]

    def _stop_token(self, node: ast.stmt) -> Iterator[Step]:
        for form, replaces in _STOP_SETTERS.items():
            if found := re.fullmatch(form, ast.unparse(node)):
                yield ["stop_token", found[1], replaces, *self._source_of(found[2])]

    def _source_of(self, expression: str) -> tuple[str, str]:
        source = "\n".join(map(ast.unparse, self.body))
        # These classes search the added tokens for ChatML's end of a turn.
        if "token_id" in expression and "'<|im_end|>'" in source:
            return "text", "<|im_end|>"
        values = dict(re.findall(r"(?m)^\s*(eo\w+|ret_id|extra|bos_id) = (.*)$", source))
        for _ in range(2):
            expression = re.sub(r"(?<![\w.'])\w+(?![\w'])", lambda name: values.get(name[0], name[0]), expression)
        for kind, form in _STOP_SOURCES.items():
            if found := re.fullmatch(form, expression):
                return kind, found[1]
        return "unknown", ""

    def _branch(self, node: ast.If) -> Iterator[Step]:
        test = self.test(node.test)
        if isinstance(test, bool):
            yield from self._block(node.body if test else node.orelse)
            return
        then, otherwise = self._block(node.body), self._block(node.orelse)
        if test is not None and (then or otherwise):
            yield ["if", test, then, otherwise]
            return
        # The test around a stop token asks whether the token is there, as the step itself does.
        yield from (step for step in then + otherwise if step[0] == "stop_token")
        then, otherwise = ([step for step in steps if step[0] != "stop_token"] for steps in (then, otherwise))
        if then == otherwise:
            yield from then
        elif ast.unparse(node.test) == "max_vocab_index >= vocab_size":
            yield ["ids_fit"]
        else:
            only_checks = all(step[0] in ("raise", "unchecked", "open", "token") for step in then + otherwise)
            yield ["unchecked" if only_checks else "unknown"]

    def test(self, node: ast.expr) -> Any:
        """A test that tokcheck can run, its fixed outcome, or None."""
        text = ast.unparse(node)
        if text in _TESTS:
            return _TESTS[text]
        for kind, form in _TEST_FORMS.items():
            if found := re.fullmatch(form, text):
                return [kind, found[1]]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            inner = self.test(node.operand)
            return ["not", inner] if isinstance(inner, list) else None if inner is None else not inner
        if isinstance(node, ast.BoolOp):
            parts = [self.test(value) for value in node.values]
            kind = "all" if isinstance(node.op, ast.And) else "any"
            return [kind, *parts] if all(isinstance(part, list) for part in parts) else None
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            file = self._file(node.func.value) if node.func.attr in ("is_file", "exists") else None
            return ["file", file] if file else None
        return None

    def _file(self, node: ast.expr) -> str | None:
        text = re.sub(r"^str\((.*)\)$", r"\1", ast.unparse(node))
        found = re.fullmatch(r"(?:self\.)?dir_model / '([^']+)'", text)
        return found[1] if found else self._paths.get(text)

    def _assertion(self, node: ast.Assert) -> Iterator[Step]:
        text = ast.unparse(node.test)
        if re.fullmatch(r"max\(.*vocab.*\) < vocab_size", text):
            is_padded = any("'padded_vocab_size'" in ast.unparse(each) for each in self.body)
            yield ["ids_fit", "padded_vocab_size"] if is_padded else ["ids_fit"]
        elif isinstance(test := self.test(node.test), list):
            yield ["if", test, [], [["raise", "Exception"]]]
        elif not _ALWAYS_TRUE.fullmatch(text):
            yield ["unchecked"]

    def _expression(self, root: ast.AST) -> Iterator[Step]:
        for node in ast.walk(root):
            if isinstance(node, ast.Call):
                yield from self._call(node)
            elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
                if ast.unparse(node.value) == "tokenizer.get_added_vocab()":
                    yield ["token", node.slice.value]
                elif node.slice.value == "tokenizer_class":
                    yield ["class_named"]
                elif ast.unparse(node).endswith("hparams['vocab_size']") and isinstance(node.ctx, ast.Load):
                    yield ["demand", "vocab_size"]
            elif isinstance(node, ast.Attribute) and node.attr.endswith("mergeable_ranks"):
                yield ["ranks"]

    def _call(self, call: ast.Call) -> Iterator[Step]:
        name = ast.unparse(call.func)
        file = self._file(call.args[0]) if call.args else None
        if name == "AutoTokenizer.from_pretrained":
            yield ["load", "trust_remote_code=True" in ast.unparse(call)]
        elif name == "gguf.LlamaHfVocab":
            yield ["byte_fallback"]
        elif name.endswith(".LoadFromFile"):
            yield ["pieces", file] if file else ["unknown"]
        elif name == "open" and file:
            yield ["open", file]
        elif name == "self._set_vocab_mistral":
            yield ["tekken"]
        elif name == "self.gguf_writer.add_tokenizer_model" and isinstance(call.args[0], ast.Constant):
            yield ["writes", call.args[0].value]
        elif name in ("self._set_vocab_builtin", "self._set_vocab_none"):
            yield ["writes", "none"]
        elif callee := self.callee(call):
            if callee.name == "get_vocab_base_pre" and callee.owner.__name__ == "TextModel":
                yield ["pre"]
            elif "vocab" in callee.name:
                yield from callee.steps()
        elif name == "self.impl.set_vocab" and hasattr(self.model, "Mistral4Model"):
            inner = (getattr(self.model, each) for each in ("Mistral4Model", "Ministral3Model"))
            yield ["if", ["type", "mistral4"], *(Method(each, "set_vocab").steps() for each in inner)]
        elif name.endswith("set_vocab"):
            yield ["unknown"]


def _returns(steps: list[Step]) -> bool:
    """Whether the steps can return early, apart from the methods that they call."""
    blocks = (block for step in steps if step[0] in ("if", "try") for block in (step[-1], step[1 + (step[0] == "if")]))
    return ["return"] in steps or any(map(_returns, blocks))


def _loop(node: ast.For) -> Iterator[Step]:
    """The loops that index a list by token id without looking at its length."""
    text, over = ast.unparse(node), ast.unparse(node.iter)
    if "IdToPiece(token_id)" in text and over == "range(vocab_size)" and "token_id >=" not in text:
        yield ["pieces_fill"]
    elif over == "added_tokens_json" and "tokens.append(" in text:
        yield ["append_added"]
    elif "tokens[token_id] =" in text and _RANGE_GUARD not in text:
        if over == "range(tokenizer.vocab_size())":
            yield ["pieces_fit"]
        elif over == "added_tokens_decoder.items()":
            yield ["listed_fit", "tokenizer_config.json"]
        elif over == "added_tokens":
            yield ["listed_fit", "tokenizer.json"]


def demanded_settings(model: type) -> list[list[str]]:
    """The settings that the class always reads without a default, each as the names that it accepts."""
    source = "\n".join(_source(each) for each in model.__mro__[:-1] if each.__name__ not in ("TextModel", "ModelBase"))
    methods = (Method(model, name) for name in ("__init__", "set_gguf_parameters", "set_vocab"))
    demands = dict.fromkeys(keys for method in methods for keys in _demands(method))
    # A class that builds its own settings may find them under any name.
    if re.search(r"hparams(?:\.update\(|\[\w+\] = )|\['hparams'\] =|hparams=", source):
        return []
    assigned = {*re.findall(r"\['(\w+)'\] = ", source), *re.findall(r"setdefault\('(\w+)'", source)}
    return [list(keys) for keys in demands if assigned.isdisjoint(keys)]


def reads_pooling(method: Method) -> bool:
    """Whether `set_gguf_parameters` always opens sentence-transformers' pooling config."""
    calls = [node.value for node in method.body if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)]
    callees = filter(None, map(method.callee, calls))
    return any(
        each.name == "_try_set_pooling_type" or (each.name == method.name and reads_pooling(each)) for each in callees
    )


@cache
def _source(model: type) -> str:
    functions = (each for each in vars(model).values() if inspect.isfunction(each))
    return "\n".join(ast.unparse(statement) for function in functions for statement in _body(function))


def _demands(method: Method) -> Iterator[tuple[str, ...]]:
    for statement in method.body:
        if isinstance(statement, ast.If) and method.test(statement.test) is True:
            nodes = [node for inner in statement.body for node in _always_run(inner)]
        elif isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr):
            nodes = list(_always_run(statement))
        elif any(isinstance(node, ast.Return) for node in ast.walk(statement)):
            return
        else:
            continue
        for node in nodes:
            yield from _demands_of(node, method)


def _demands_of(node: ast.AST, method: Method) -> Iterator[tuple[str, ...]]:
    if not isinstance(node, ast.Call | ast.Subscript):
        return
    text = ast.unparse(node)
    if found := re.fullmatch(r"(?:self\.)?hparams\['(\w+)'\]", text):
        yield (found[1],)
    elif found := re.fullmatch(r"self\.find_hparam\((\[['\w, ]+\])\)", text):
        yield tuple(ast.literal_eval(found[1]))
    elif isinstance(node, ast.Call) and text.startswith("super()."):
        callee = method.callee(node)
        if callee and callee.owner.__name__ != "ModelBase":
            yield from _demands(callee)


def _always_run(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda | ast.ListComp | ast.If | ast.For | ast.Try):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _always_run(child)
