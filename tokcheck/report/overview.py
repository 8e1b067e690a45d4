"""The text of `tokcheck show`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tokcheck.model.display import count, escape, quote
from tokcheck.model.report import ABILITIES, Abilities
from tokcheck.report.style import table
from tokcheck.report.versions import row_text, table_rows

_PREFIXES = {
    "never": "none",
    "first": "at the start of the text, unless it starts with a space",
    "always": "at the start and after special tokens, unless a space is there",
    "fragment": "at the start and after special tokens",
}
_UNKNOWN = "not stated by this file"


def render_overview(facts: Mapping[str, Any]) -> str:
    types = ", ".join(f"{number:,} {kind.replace('_', '-')}" for kind, number in facts["types"].items())
    merges = f", {count(facts['merges'], 'merge')}" if facts["merges"] else ""
    rows = [
        ("path", f"{facts['path']} ({'load log' if facts.get('is_log') else facts['format']})"),
        ("runtime", facts["runtime"]),
        *_purpose_rows(facts),
        *(_network_rows(facts["network"]) if facts["network"] else ()),
        ("algorithm", (facts["algorithm"] or _UNKNOWN) + merges),
        ("tokens", _UNKNOWN if facts["tokens"] is None else f"{facts['tokens']:,}" + (types and f": {types}")),
        *((name, facts[name]) for name in ("family", "pre") if facts[name]),
        *([("pre for a GGUF", _fit(facts["pre_that_fits"]))] if facts["pre_that_fits"] else []),
        *(("pattern", quote(pattern, 160)) for pattern in facts["patterns"]),
        *([("whole words", "looked up before merging")] if facts["ignore_merges"] else []),
        ("space prefix", _PREFIXES.get(facts["space_prefix"], _UNKNOWN)),
        *((role, _token(token)) for role, token in facts["special"].items()),
        *((f"adds {role.upper()}", _flag(facts[f"add_{role}"])) for role in ("bos", "eos")),
        *_listed("stop", facts["stops"] and [_token(stop) for stop in facts["stops"]]),
        *_listed("template", facts["templates"] and [_template(*item) for item in facts["templates"].items()]),
        *((f"in {row[0]}", row_text(row)) for row in table_rows(facts["runs_on"])),
    ]
    if facts["format"] == "server":
        rows = [(name, "not told by the server" if value == _UNKNOWN else value) for name, value in rows]
    return "\n".join([*table([(name, escape(value)) for name, value in rows]), ""])


def abilities_text(abilities: Abilities) -> str:
    """Empty if nothing is known of them."""

    def clause(start: str, value: bool | None, conjunction: str) -> str:
        *others, last = [ABILITIES[name] for name in abilities if abilities[name] is value] or [""]
        return last and f"{start} {', '.join(others)}{f' {conjunction} ' if others else ''}{last}"

    known = [*filter(None, (clause("takes", True, "and"), clause("does not take", False, "or")))]
    return "; ".join(filter(None, (*known, clause("not known:", None, "and")))) if known else ""


def _purpose_rows(facts: Mapping[str, Any]) -> list[tuple[str, str]]:
    basis = facts["purpose_basis"]
    rows = {
        "purpose": f"{facts['purpose']}{f' ({basis})' if basis else ''}" if facts["purpose"] else _UNKNOWN,
        "abilities": abilities_text(facts["abilities"]),
        "vLLM parsers": " ".join(f"{flag} {names[0]}" for flag, names in facts["vllm_parsers"].items()),
    }
    return [row for row in rows.items() if row[1]]


def _network_rows(network: Mapping[str, Any]) -> list[tuple[str, str]]:
    rope, types = network["rope"], network["tensor_types"]
    total = sum(types.values()) or 1
    shares = ", ".join(f"{number / total:.0%} {name}" for name, number in types.items() if 100 * number >= total)
    shares = shares.removeprefix("100% ")
    rows = {
        "architecture": [
            network["architecture"],
            network["layers"] and count(network["layers"], "layer"),
            network["hidden_size"] and f"hidden size {network['hidden_size']:,}",
        ],
        "size": [
            network["parameters"] and f"{_rounded(network['parameters'], 'KMBT')} parameters",
            network["bytes"] and _rounded(network["bytes"], (" kB", " MB", " GB", " TB")),
        ],
        "quantization": [
            f"{network['quantization']} ({shares})"
            if network["quantization"] and len(types) > 1
            else network["quantization"] or shares
        ],
        "context": [network["context"] and count(network["context"], "token")],
        "rope": [
            rope["theta"] and f"theta {rope['theta']:,.0f}",
            rope["scaling"] and f"{rope['scaling']} scaling",
            rope["scaling"] and rope["factor"] and f"factor {rope['factor']:g}",
            rope["scaling"] and rope["original_context"] and f"from {count(rope['original_context'], 'token')}",
        ],
    }
    return [(name, ", ".join(filter(None, parts))) for name, parts in rows.items() if any(parts)]


def _rounded(number: int, units: Sequence[str]) -> str:
    """`units` are those of a thousand, a million and so on."""
    power = min(max((len(str(number)) - 1) // 3, 1), len(units))
    return f"{number / 1000**power:.1f}{units[power - 1]}"


def render_template(text: str, is_terminal: bool) -> str:
    """Exact when it goes to a file. On a terminal, control characters are spelled out."""
    return (
        "\n".join("\t".join(map(escape, line.split("\t"))) for line in text.split("\n")) + "\n" if is_terminal else text
    )


def _fit(fit: Mapping[str, Any]) -> str:
    name: str = fit["names"][0]
    return name if fit["exact"] else f"none fits exactly; the nearest is {name}"


def _listed(name: str, values: Sequence[str] | None) -> list[tuple[str, str]]:
    return [(name, value) for value in values or [_UNKNOWN if values is None else "none"]]


def _origin(found: Mapping[str, Any]) -> str:
    return {"default": "by default", "name": "by its name"}.get(found["origin"], found["location"])


def _token(token: Mapping[str, Any]) -> str:
    text = "" if token["text"] is None else f"{quote(token['text'])}, "
    return f"{text}id {token['id']} ({_origin(token)})"


def _flag(flag: Mapping[str, Any] | None) -> str:
    return _UNKNOWN if flag is None else f"{'yes' if flag['value'] else 'no'} ({_origin(flag)})"


def _template(name: str, found: Mapping[str, Any]) -> str:
    extent = f"starts with {quote(found['value'])}" if found.get("is_cut") else count(found["value"], "character")
    return f"{name}, {extent} ({found['location']})"


def render_variants(query: str, variants: Sequence[Mapping[str, Any]]) -> str:
    if not variants:
        return f"no token is {quote(query)}; `tokcheck encode` shows how that text is split\n"
    rows = [
        (
            str(token["id"]),
            quote(token["text"]),
            f'"{escape(token["piece"])}"',
            token["type"].replace("_", "-"),
            "" if token["score"] is None else f"{token['score']:g}",
            " ".join(token["roles"]),
        )
        for token in variants
    ]
    return "\n".join([*table([("id", "stored as", "stands for", "type", "score", "roles"), *rows]), ""])


def render_chat(facts: Mapping[str, Any]) -> str:
    """Keeps the prompt's line breaks, and puts a dot between its tokens."""
    tokens = facts["tokens"]
    body = "".join(escape(token["piece"]) + ("\n" if token["piece"].endswith("\n") else "·") for token in tokens)
    markers = {token["id"]: token for token in tokens if token["stop"] or (token["whole"] and token["piece"].strip())}
    rows = [(str(i), quote(token["piece"]), "stop" if token["stop"] else "") for i, token in markers.items()]
    heading = f"template {quote(facts['template'])} as {facts['renderer']} renders it, "
    heading += f"{count(tokens, 'token')} by {facts['runtime']}"
    heading += "".join(f"\nnote: {escape(note)}" for note in facts["notes"])
    return "\n".join([heading, "", body[:-1], "", *table(rows), ""] if rows else [heading, "", body[:-1], ""])
