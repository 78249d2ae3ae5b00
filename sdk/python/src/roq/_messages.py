"""Messages, receipts and jobs, and their form on the wire."""

import json
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

from ._errors import Malformed

Data = bytes | bytearray | memoryview | str
Document = dict[str, Any]

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def _time(microseconds: int) -> datetime | None:
    return _EPOCH + timedelta(microseconds=microseconds) if microseconds else None


class Outgoing(NamedTuple):
    """A message to publish. The delay and the TTL are in seconds."""
    queue: str
    key: Data
    payload: Data
    headers: Mapping[str, str] | None = None
    id: str | None = None
    delay: float | None = None
    at: datetime | None = None
    ttl: float | None = None


class Receipt(NamedTuple):
    """A confirmed message's place. A delayed or transient message has no offset or time."""
    exchange: int
    offset: int
    time: datetime | None
    duplicate: bool


@dataclass
class Message:
    """A message that was read. A key's bytes that are not UTF-8 are kept by surrogateescape."""
    key: str
    payload: bytes
    headers: dict[str, str]
    id: str | None
    exchange: int
    offset: int
    time: datetime | None


@dataclass
class Job(Message):
    """A message for a handler. The event lost is set once another worker may get the job."""
    attempt: int
    ordered: bool
    values: dict[str, bytes]
    lost: threading.Event = field(default_factory=threading.Event, repr=False)
    _cancel: Callable[[], object] | None = field(default=None, repr=False)


def receipt(element: list[int]) -> Receipt:
    """Decode an element of RECEIPTS."""
    return Receipt(element[0], element[1], _time(element[2]), bool(element[3]))


def message(key: bytes, payload: bytes, parts: Document) -> Message:
    """Decode the frames that MSG, JOB and the answer to GET share."""
    return Message(
        key.decode(errors="surrogateescape"), payload, parts.get("headers") or {}, parts.get("id"),
        parts.get("exchange", 0), parts.get("offset", 0), _time(parts.get("time_us", 0)))


def to_bytes(data: Data) -> bytes:
    """Return data as bytes that the caller can no longer change."""
    if isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if isinstance(data, (bytearray, memoryview)):
        return bytes(data)
    raise TypeError(f"a key or a payload must be bytes or str, not {type(data).__name__}")


def topic(queue: str, key: Data) -> bytes:
    """Return the frame queue/key."""
    if "/" in queue:  # The gateway would take the rest for a part of the key.
        raise Malformed(f"the queue name {queue!r} has a slash")
    return queue.encode() + b"/" + to_bytes(key)


def present(**fields: object) -> Document:
    """Return the fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}


def encode(**fields: object) -> bytes:
    """Return a JSON frame."""
    return json.dumps(present(**fields), ensure_ascii=False).encode()


def milliseconds(seconds: float | None) -> int | None:
    """Round up, so that no delay ends early and no short limit becomes none at all."""
    return None if seconds is None else math.ceil(seconds * 1000)


def several(texts: str | Sequence[str] | None) -> list[str] | None:
    """Return one text, or several, as a list."""
    return [texts] if isinstance(texts, str) else list(texts) if texts else None


def start_text(start: str | datetime | None) -> str | None:
    """Return where to start reading, as the gateway takes it."""
    return start.astimezone(timezone.utc).isoformat() if isinstance(start, datetime) else start


def send_options(m: Outgoing) -> bytes:
    """Return the last frame of a SEND."""
    # The gateway would take either for none at all.
    if m.id == "":
        raise Malformed("the ID is empty: for a message without one, give no ID")
    if m.ttl is not None and m.ttl <= 0:
        raise Malformed("the TTL must be above 0: for a message that does not expire, give no TTL")
    at = m.at and (m.at.astimezone(timezone.utc) - _EPOCH) // timedelta(microseconds=1)
    return encode(headers=m.headers and dict(m.headers), id=m.id, at_us=at,
                  delay_ms=milliseconds(m.delay), ttl_ms=milliseconds(m.ttl))
