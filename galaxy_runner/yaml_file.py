"""YAML read in bounded time, with errors that give the line and quote no value: it may be a password.

A YAML 1.2 library would not do: it too makes numbers of `010` and `1e3`, and Galaxy reads YAML 1.1.
"""

import re
from typing import Any, ClassVar

import yaml

_TAG = "tag:yaml.org,2002:"
_MOST_VALUES = 500_000
_MOST_DEPTH = 50
# What a web page or a word processor leaves in place of a space, and a tab that is no indentation.
_OTHER_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u3000]")
_INDENTING_TAB = re.compile(r"^ *\t[ \t]*[^#\s]", re.MULTILINE)


class YamlError(Exception):
    pass


def read_yaml(content: bytes) -> object:
    """Of our own file: as people type it, and without the surprises of YAML 1.1."""
    text = _OTHER_SPACE.sub(" ", _decoded(content))
    if tab := _INDENTING_TAB.search(text):
        raise YamlError(f"line {_line_of(text, tab.start())}: indent with spaces, not with tabs")
    return _load(text.replace("\t", " "), _PlainLoader)


def read_galaxys_yaml(content: bytes) -> object:
    """Just as Galaxy does."""
    return _load(_decoded(content), _BoundedLoader)


def shown_key(key: str) -> str:
    """A slip, such as a missing space after a colon, can make a password part of a key."""
    return key if re.fullmatch(r"[\w.-]{1,64}", key) else re.sub(r"(?s)^([\w.-]{0,20}).*", r"\1...", key)


def _decoded(content: bytes) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise YamlError(f"line {line}: not UTF-8; save the file in that encoding") from None


def _line_of(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _load(text: str, loader: type[yaml.SafeLoader]) -> object:
    try:
        return yaml.load(text, loader)
    except yaml.reader.ReaderError as error:
        problem = f"line {_line_of(text, error.position)}: a control character; save the file as plain UTF-8"
    except yaml.MarkedYAMLError as error:
        # A problem such as "but found another document" ends a sentence that the context begins.
        is_an_ending = (error.problem or "").startswith(("but ", "second "))
        words = f"{error.context}, {error.problem}" if is_an_ending else error.problem or ""
        words = re.sub(r"""(['"])[^\s<]{3,}\1""", "'...'", words)
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{line}not valid YAML ({words})"
        if space := _OTHER_SPACE.search(text):
            problem += (
                f"; line {_line_of(text, space.start())} has a no-break space, which is no space to YAML"
            )
    # PyYAML lets built-in errors through for a value that does not suit its tag.
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError):
        problem = "not valid YAML (a date is impossible, or a value does not suit its tag)"
    raise YamlError(problem)


def _error_at(node: yaml.Node | yaml.Event, problem: str) -> YamlError:
    assert node.start_mark
    return YamlError(f"line {node.start_mark.line + 1}: {problem}")


class _BoundedLoader(yaml.SafeLoader):
    """A loader that counts what each alias stands for: a few lines can stand for billions of values."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = 0
        self._depth = 0
        self._values_by_node: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        self._depth += 1
        if self._depth > _MOST_DEPTH:
            raise _error_at(event, f"nested more than {_MOST_DEPTH} deep")
        node = super().compose_node(parent, index)
        assert node
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            # One that is not yet counted holds itself.
            self._values += self._values_by_node.get(node, _MOST_VALUES)
        else:
            self._values += 1
            self._values_by_node[node] = self._values - before
        if self._values > _MOST_VALUES:
            raise _error_at(event, f"more than {_MOST_VALUES:,} values, counting what aliases stand for")
        return node


class _PlainLoader(_BoundedLoader):
    """A loader that leaves `24:00:00`, `010` and `no` as text, not 86400, 8 and false as in YAML 1.1."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        if not node.value.replace("\n", "").isprintable():
            raise _error_at(node, "it holds an invisible or control character: retype it")
        if node.style is None and node.value.startswith(tuple("\u201c\u201d\u201e\u2018\u2019")):
            raise _error_at(node, "use straight quotes, not curly ones")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at(key, "a key must be a plain name")
            if key.value in seen:
                raise _error_at(key, f"the key `{shown_key(key.value)}` is given twice")
            if node.flow_style and value.value == "" and value.style is None:
                raise _error_at(
                    key, "in braces, write `key: value` with a space after the colon, and 1.5 for 1,5"
                )
            seen.add(key.value)
            if key.tag != _TAG + "merge":
                key.tag = _TAG + "str"
        return node


for _kind, _pattern in {
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]{0,30}",
    "float": r"-?[0-9]+\.[0-9]+",
    "null": "~|null|Null|NULL|",
    "merge": "<<",
}.items():
    _PlainLoader.add_implicit_resolver(_TAG + _kind, re.compile(f"(?:{_pattern})$"), None)
