"""Reading YAML or JSON as people save and type it, within limits, and with the line of every key."""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import yaml

from ray_a3c.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
"""Counted with every alias spelt out."""

_TAG = "tag:yaml.org,2002:"
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NOT_YAML = {
    r"^```": "remove the ``` lines that came with the copied text",
    r"^[ \t]*//\s": "a comment starts with #, not //",
}


class _Resolver(yaml.resolver.BaseResolver):
    """Numbers as people mean them. YAML 1.1 reads 1e-4 as text, 010 as 8, 1:30 as 90, and has dates."""


_DIGITS = r"[0-9]+(_[0-9]+)*"
for _kind, _pattern in {
    "null": r"~|null|none|",
    "bool": r"true|false|yes|no|on|off",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?({_DIGITS}\.?({_DIGITS})?|\.{_DIGITS})(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": "<<",
}.items():
    _Resolver.add_implicit_resolver(_TAG + _kind, re.compile(rf"^({_pattern})\Z", re.IGNORECASE), None)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this reader or a plain YAML one would take for something else."""

    yaml_implicit_resolvers = {**yaml.SafeDumper.yaml_implicit_resolvers, **_Resolver.yaml_implicit_resolvers}  # noqa: RUF012

    def ignore_aliases(self, data: Any) -> bool:
        return True


class Document(dict[Any, Any]):
    """A mapping that knows where each of its keys was written."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[Any, str] = {}
        self.spellings: dict[Any, str] = {}
        """How each number or truth value was typed."""


def read_document(path: str | os.PathLike[str]) -> Document:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_BYTES // 1024} KiB, the limit for a settings file.")
    document = parse(_decode(data, str(path)), str(path))
    if not isinstance(document, Document):
        raise ConfigError(f"{path} should hold settings, one on each line, as in 'env: CartPole-v1'.")
    return document


def parse(text: str, source: str) -> Any:
    """The value of YAML or JSON text. `source` names it in errors."""
    if re.match(r"\s*[{\[]", text):
        text = re.sub(r"(?m)^\t+|(?<=[:,])\t+", " ", text)  # JSON may be laid out with tabs, and YAML may not
    for pattern, problem in _NOT_YAML.items():
        if found := re.search(pattern, text, re.MULTILINE):
            raise ConfigError(f"{source}, line {text.count(chr(10), 0, found.end()) + 1}: {problem}.")
    try:
        _check_limits(text, source)
        node = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context, error.problem]))
        if "'\\t'" in problem:
            problem = "YAML allows no tab here. Use spaces"
        raise ConfigError(f"{source}{line}: {problem}.") from None
    except yaml.reader.ReaderError as error:
        line = str(text.count("\n", 0, error.position) + 1)
        raise ConfigError(f"{source}, line {line}: character {error.character:#x} is not text.") from None
    return None if node is None else _value(node, source)


def to_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _decode(data: bytes, source: str) -> str:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    # A legacy code page cannot be told from another, so its letters may stand only in comments.
    text = data.decode(encoding, errors="replace").rstrip("\x1a")
    text = re.sub(r"\r+\n?", "\n", text)
    for number, line in enumerate(text.split("\n"), start=1):
        if "\ufffd" in re.sub(r"(^|\s)#[^\"']*$|^\s*#.*", "", line):
            raise ConfigError(f"{source}, line {number}: the text is not UTF-8. Save {Path(source).name} as UTF-8.")
    # Text pasted from a web page has no-break spaces where YAML needs plain ones.
    return re.sub(r"(?m)^[ \u00a0]+|(?<=:)\u00a0|[\t\u00a0]+$", lambda spaces: " " * len(spaces[0]), text)


def _check_limits(text: str, source: str) -> None:
    """Measure the document as it would be with its aliases spelt out, before anything recurses over it."""
    values = 0
    anchored: dict[str | None, tuple[int, int]] = {}
    open_nodes: list[list[Any]] = []  # anchor, values before it, height
    for event in yaml.parse(text, _Loader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([event.anchor, values, 1])
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, height = open_nodes.pop()
            anchored[anchor] = (values - before, height)
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // 100
            anchored[event.anchor], values = (size, 0), values + size
        elif isinstance(event, yaml.AliasEvent):
            if any(node[0] == event.anchor for node in open_nodes):
                raise ConfigError(f"{source}: the alias *{event.anchor} stands inside itself.")
            size, height = anchored.get(event.anchor, (1, 0))
            values += size
        if open_nodes:
            open_nodes[-1][2] = max(open_nodes[-1][2], height + 1)
        if len(open_nodes) + height > MAX_DEPTH:
            raise ConfigError(f"{source} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
        if values > MAX_VALUES:
            raise ConfigError(f"{source} holds more than {MAX_VALUES} values, aliases counted, which is the limit.")


def _value(node: yaml.Node, source: str) -> Any:
    place = f"{source}, line {node.start_mark.line + 1}"
    kind = node.tag.removeprefix(_TAG)
    try:
        match kind:
            case "map" if isinstance(node, yaml.MappingNode):
                return _mapping(node, source)
            case "seq" if isinstance(node, yaml.SequenceNode):
                return [_value(item, source) for item in node.value]
            case "str" | "merge":
                return node.value.encode("utf-16", "surrogatepass").decode("utf-16")  # JSON's escaped pairs
            case "int":
                return int(node.value)
            case "float":
                return float(re.sub(r"(?i)\.(inf|nan)", r"\1", node.value))
            case "bool":
                return node.value.lower() in ("true", "yes", "on")
            case "null":
                return None
    except ConfigError:
        raise
    except (ValueError, TypeError, AttributeError):
        raise ConfigError(f"{place}: this is not a valid {kind}.") from None
    raise ConfigError(f"{place}: the tag '{kind}' is not allowed. Settings are plain values.")


def _mapping(node: yaml.MappingNode, source: str) -> Document:
    document, merged = Document(), []
    for key_node, value_node in node.value:
        place = f"{source}, line {key_node.start_mark.line + 1}"
        if not isinstance(key_node, yaml.ScalarNode):
            raise ConfigError(f"{place}: a key should be a word or a number.")
        key = _value(key_node, source) if key_node.tag in (_TAG + "int", _TAG + "float") else key_node.value
        value = _value(value_node, source)
        if key_node.tag == _TAG + "merge":
            merged += value if isinstance(value, list) else [value]
            if not all(isinstance(other, Document) for other in merged):
                raise ConfigError(f"{place}: '<<' should merge a mapping.")
        elif key in document:
            raise ConfigError(f"{place}: '{key}' is set twice.")
        else:
            document[key], document.places[key] = value, place
            if isinstance(value, int | float):
                document.spellings[key] = value_node.value
    for other in merged:
        for key in other.keys() - document.keys():
            document[key], document.places[key] = other[key], other.places[key]
    return document
