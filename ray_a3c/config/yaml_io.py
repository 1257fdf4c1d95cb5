"""Reading settings from YAML or JSON: numbers as people mean them, limits, and the line of every key."""

import os
import re
from typing import Any

import yaml

from ray_a3c.errors import ConfigError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
"""Counted with every alias spelt out."""

_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACE = "YAML allows no no-break space here. Use plain spaces"
_LIKELY_CAUSES = {
    rb"^```": "remove the ``` lines that came with the copied text",
    rb"^[ \t]*//\s": "a comment starts with #, not //",
    rb"^ *\xc2\xa0|:\xc2\xa0": _NO_BREAK_SPACE,
}


class _Resolver(yaml.resolver.BaseResolver):
    """Reads numbers as people mean them. YAML 1.1 reads 1e-4 as text, 010 as 8 and 1:30 as 90, and has dates."""


_DIGITS = r"[0-9]+(_[0-9]+)*"
for _kind, _pattern in {
    "null": r"~|null|none|",
    "bool": r"true|false|yes|no|on|off",
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?({_DIGITS}\.?({_DIGITS})?|\.{_DIGITS})(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": "<<",
    "no-break-space": r"\xa0.*|.*:\xa0.*|.*\xa0",
}.items():
    _Resolver.add_implicit_resolver(_TAG + _kind, re.compile(rf"^({_pattern})\Z", re.IGNORECASE), None)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = _Resolver.yaml_implicit_resolvers

    def scan_to_next_token(self) -> None:
        """Also skip tabs that are not indentation, which YAML and JSON allow but PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.forward()
            super().scan_to_next_token()


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this reader or a plain YAML one would take for something else."""

    yaml_implicit_resolvers = {**yaml.SafeDumper.yaml_implicit_resolvers, **_Resolver.yaml_implicit_resolvers}  # noqa: RUF012

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        """Use double quotes for text with characters that YAML would otherwise read as line ends."""
        return super().represent_scalar(tag, value, '"' if re.search("[\x85\u2028\u2029]", value) else style)


class YamlMapping(dict[Any, Any]):
    """A mapping that knows the line of each key, and how each value was typed."""

    def __init__(self) -> None:
        super().__init__()
        self.locations: dict[Any, str] = {}
        self.spellings: dict[Any, str] = {}

    def add(self, key: Any, value: Any, location: str, spelling: str = "") -> None:
        if key in self:
            raise ConfigError(f"{location}: '{key}' is set twice.")
        self[key] = value
        self.locations[key] = location
        self.spellings[key] = spelling


def read_yaml(path: str | os.PathLike[str], limited: bool = True) -> YamlMapping:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_BYTES + 1 if limited else None)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None
    mapping = parse(data, str(path), limited)
    if not isinstance(mapping, YamlMapping):
        raise ConfigError(f"{path} should hold settings, one on each line, as in 'env: CartPole-v1'.")
    return mapping


def parse(data: bytes, source: str, limited: bool = True) -> Any:
    """Parse YAML or JSON. `source` names it in errors.

    What a run has saved is not `limited` in size. Its aliases still cannot make more values than it has bytes.
    """
    if limited and len(data) > MAX_BYTES:
        raise ConfigError(f"{source} is larger than {MAX_BYTES // 1024} KiB, the limit for settings.")
    max_values = MAX_VALUES if limited else max(MAX_VALUES, len(data))
    try:
        node = yaml.compose(data, _Loader)
    except (yaml.MarkedYAMLError, yaml.reader.ReaderError) as error:
        line, cause = _explain(error, data)
        raise ConfigError(f"{source}, line {line}: {cause}.") from None
    except RecursionError:
        raise ConfigError(f"{source} is nested more than {MAX_DEPTH} levels deep, which is the limit.") from None
    return None if node is None else _Constructor(source, max_values).value(node, ())


def to_yaml(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _explain(error: yaml.MarkedYAMLError | yaml.reader.ReaderError, data: bytes) -> tuple[int, str]:
    if isinstance(error, yaml.reader.ReaderError):
        # The position counts characters if the bytes could be decoded, and bytes if not.
        start = data.decode("utf-8" if error.encoding == "unicode" else "latin-1", "replace")[: error.position]
        return start.count("\n") + 1, f"{error.character:#04x} is not text. Save the file as plain UTF-8"
    for pattern, cause in _LIKELY_CAUSES.items():
        if found := re.search(pattern, data, re.MULTILINE):
            return data.count(b"\n", 0, found.start()) + 1, cause
    cause = " ".join(filter(None, [error.context, error.problem]))
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    return line, "YAML allows no tab here. Use spaces" if "'\\t'" in cause else cause


class _Constructor:
    """Turns nodes into plain values, and counts an alias each time that it is used."""

    def __init__(self, source: str, max_values: int) -> None:
        self._source = source
        self._max_values = max_values
        self._values = 0

    def value(self, node: yaml.Node, parents: tuple[yaml.Node, ...]) -> Any:
        self._values += 1 + (len(node.value) // 100 if isinstance(node, yaml.ScalarNode) else 0)
        if node in parents:
            raise ConfigError(f"{self._location(node)}: an alias stands inside itself.")
        if len(parents) + isinstance(node, yaml.CollectionNode) > MAX_DEPTH:
            raise ConfigError(f"{self._source} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
        if self._values > self._max_values:
            raise ConfigError(f"{self._source} holds more than {self._max_values} values, which is the limit.")
        if isinstance(node, yaml.MappingNode) and node.tag == _TAG + "map":
            return self._mapping(node, (*parents, node))
        if isinstance(node, yaml.SequenceNode) and node.tag == _TAG + "seq":
            return [self.value(item, (*parents, node)) for item in node.value]
        return self._scalar(node)

    def _scalar(self, node: yaml.Node) -> Any:
        kind = node.tag.removeprefix(_TAG)
        problem = f"the tag '{kind}' is not allowed. Settings are plain values"
        try:
            match kind:
                case "str" | "merge":  # JSON escapes some characters as two halves, which this joins
                    return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
                case "int":
                    return int(node.value)
                case "float":
                    return float(re.sub(r"(?i)\.(inf|nan)", r"\1", node.value))
                case "bool":
                    return node.value.lower() in ("true", "yes", "on")
                case "null":
                    return None
                case "no-break-space":
                    problem = _NO_BREAK_SPACE
        except (ValueError, TypeError, AttributeError):
            problem = f"this is not a valid {kind}"
        raise ConfigError(f"{self._location(node)}: {problem}.")

    def _mapping(self, node: yaml.MappingNode, parents: tuple[yaml.Node, ...]) -> YamlMapping:
        mapping = YamlMapping()
        merged = []
        for key_node, value_node in node.value:
            location = self._location(key_node)
            if not isinstance(key_node, yaml.ScalarNode):
                raise ConfigError(f"{location}: a key should be a word or a number.")
            key = key_node.value if key_node.tag in (_TAG + "bool", _TAG + "null") else self.value(key_node, parents)
            value = self.value(value_node, parents)
            if key_node.tag == _TAG + "merge":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(other, YamlMapping) for other in merged):
                    raise ConfigError(f"{location}: '<<' should merge a mapping.")
            else:
                mapping.add(key, value, location, value_node.value if isinstance(value, int | float) else "")
        for other in merged:
            for key in other:
                if key not in mapping:
                    mapping.add(key, other[key], other.locations[key], other.spellings[key])
        return mapping

    def _location(self, node: yaml.Node) -> str:
        return f"{self._source}, line {node.start_mark.line + 1}"
