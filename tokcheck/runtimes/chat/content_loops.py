"""Whether a template loops over a message's content, from which servers tell that it wants a list of parts."""

from __future__ import annotations

import re
from collections.abc import Collection

from jinja2 import nodes

# Walking the tree is slow, and most templates have no loop that could be one.
_MAY_LOOP = re.compile(r"\bfor\b[^%]*\bin\b[^%]*content|\bmacro\b")


def loops_over_content(source: str, tree: nodes.Template) -> bool:
    if not _MAY_LOOP.search(source):
        return False
    loops = list(tree.find_all(nodes.For))
    lists = _names_for_messages(tree)
    targets = (loop.target for loop in loops if _name_of(_bare(loop.iter)) in lists)
    messages = {target.name for target in targets if isinstance(target, nodes.Name)}
    # Outside a macro the usual name is enough. Inside one, the parameter must be given a content somewhere.
    names = {id(loop): {"content"} for loop in loops}
    for macro in tree.find_all(nodes.Macro):
        names |= dict.fromkeys(map(id, macro.find_all(nodes.For)), _given_content(macro, tree, messages))
    return any(_is_content(loop.iter, messages) or _name_of(loop.iter) in names[id(loop)] for loop in loops)


def _bare(node: nodes.Node | None) -> nodes.Node | None:
    """The value under any filters, tests and slices."""
    while isinstance(node, nodes.Filter | nodes.Test) or (
        isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
    ):
        node = node.node
    return node


def _name_of(node: nodes.Node | None) -> str | None:
    return node.name if isinstance(node, nodes.Name) else None


def _names_for_messages(tree: nodes.Template) -> set[str]:
    copies = [(_name_of(it.target), _name_of(_bare(it.node))) for it in tree.find_all(nodes.Assign)]
    found = {"messages"}
    while new := {name for name, source in copies if name and source in found} - found:
        found |= new
    return found


def _is_content(node: nodes.Node, messages: Collection[str]) -> bool:
    value = _bare(node)
    if isinstance(value, nodes.Getattr):
        return value.attr == "content" and _name_of(value.node) in messages
    if isinstance(value, nodes.Getitem) and isinstance(value.arg, nodes.Const):
        return value.arg.value == "content" and _name_of(value.node) in messages
    return False


def _given_content(macro: nodes.Macro, tree: nodes.Template, messages: Collection[str]) -> set[str]:
    found = set()
    for call in (call for call in tree.find_all(nodes.Call) if _name_of(call.node) == macro.name):
        given = {parameter.name: value for parameter, value in zip(macro.args, call.args, strict=False)}
        given |= {keyword.key: keyword.value for keyword in call.kwargs}
        found |= {name for name, value in given.items() if _is_content(value, messages)}
    return found
