"""What a recording holds as JSON: graphs, names, notes, findings and the failure."""

from __future__ import annotations

import json
import sqlite3
from typing import Any, Callable, Mapping, NamedTuple, TypeVar, get_args

from .._model import Failure, FeatscopeError, Finding, Graph, Kind, Tensor
from .codec import Damaged, require, seal, unseal
from .schema import MAX_DOCUMENT, MAX_TRACKS

T = TypeVar("T")

#: The order is the format's, whatever becomes of the classes. A reader ignores fields past these.
_FIELDS = {
    Tensor: "name kind op inputs shape dtype source code path aliases batch_axis in_loop attrs",
    Finding: "rule tensor step message",
    Failure: "op source step iteration shapes message _tensors",
}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else str(value)


def to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=_plain).encode()


def from_json(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError):
        raise Damaged("some of its text is unreadable") from None


def put_document(connection: sqlite3.Connection, key: str, value: Any) -> None:
    blob = seal(("documents", key), to_json(value))
    if len(blob) > MAX_DOCUMENT:
        raise FeatscopeError(
            f'A recording\'s "{key}" cannot be over 256 MB. Watch a smaller model.'
        )
    connection.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (key, blob))


class Documents:
    """Reads documents, and parses each again only when its checksum has changed."""

    def __init__(self) -> None:
        self._parsed: dict[str, tuple[bytes, Any]] = {}

    def get(self, connection: sqlite3.Connection, key: str, parse: Callable[[Any], T]) -> T:
        row = connection.execute(
            "SELECT length(data) FROM documents WHERE key = ?", (key,)
        ).fetchone()
        require(row, f'it lacks its "{key}"')
        require(row[0] <= MAX_DOCUMENT, f'its "{key}" is over the limit of 256 MB')
        (blob,) = connection.execute("SELECT data FROM documents WHERE key = ?", (key,)).fetchone()
        stamp = blob[:4] + str(row[0]).encode()
        if self._parsed.get(key, (None,))[0] != stamp:
            self._parsed[key] = stamp, parse(from_json(unseal(("documents", key), blob)))
        return self._parsed[key][1]

    def clear(self) -> None:
        self._parsed.clear()


def typed(value: Any, *kinds: type | None) -> Any:
    require(
        any(value is None if kind is None else type(value) is kind for kind in kinds),
        "a field has the wrong type",
    )
    return value


def parse_mapping(value: Any) -> dict[str, Any]:
    return typed(value, dict)


def parse_flag(value: Any) -> bool:
    return typed(value, bool)


def parse_texts(value: Any) -> list[str]:
    return [typed(text, str) for text in typed(value, list)]


def parse_reasons(value: Any) -> dict[str, str]:
    return {name: typed(reason, str) for name, reason in typed(value, dict).items()}


def as_row(item: Tensor | Finding | Failure) -> list[Any]:
    return [getattr(item, field) for field in _FIELDS[type(item)].split()]


def _fields(row: Any, kind: type) -> list[Any]:
    return typed(row, list)[: len(_FIELDS[kind].split())]


def parse_graph(value: Any) -> Graph:
    return Graph(map(_parse_tensor, typed(value, list)))


def _parse_tensor(row: Any) -> Tensor:
    row = _fields(row, Tensor)
    name, kind, op, inputs, shape, dtype, source, code, path, aliases, axis, in_loop, attrs = row
    require(kind in get_args(Kind), "a tensor is of an unknown kind")
    return Tensor(
        name=typed(name, str),
        kind=kind,
        op=typed(op, str),
        inputs=tuple(parse_texts(inputs)),
        shape=None if shape is None else tuple(typed(size, int, None) for size in shape),
        dtype=typed(dtype, str),
        source=typed(source, str, None),
        code=typed(code, str),
        path=typed(path, str),
        aliases=tuple(parse_texts(aliases)),
        batch_axis=typed(axis, int, None),
        in_loop=typed(in_loop, bool),
        attrs=typed(attrs, dict),
    )


def parse_findings(value: Any) -> list[Finding]:
    return [
        Finding(typed(rule, str), typed(tensor, str), typed(step, int), typed(message, str))
        for rule, tensor, step, message in (_fields(row, Finding) for row in typed(value, list))
    ]


def parse_failure(value: Any) -> Failure | None:
    if value is None:
        return None
    op, source, step, iteration, shapes, message, tensors = _fields(value, Failure)
    return Failure(
        typed(op, str),
        typed(source, str, None),
        typed(step, int),
        typed(iteration, int, None),
        [tuple(typed(size, int, None) for size in shape) for shape in typed(shapes, list)],
        typed(message, str),
        tuple(parse_texts(tensors)),
    )


class Tracks(NamedTuple):
    """The names and dtypes that one stream's records refer to by number."""

    names: list[str]
    dtypes: list[str]
    ids: dict[str, int]


def parse_tracks(value: Any) -> Tracks:
    names, dtypes = map(parse_texts, value)
    require(len(names) <= MAX_TRACKS, f"a stream is over the limit of {MAX_TRACKS:,} tensors")
    ids = {name: track for track, name in enumerate(names)}
    require(len(ids) == len(names), "it names a tensor twice")
    return Tracks(names, dtypes, ids)
