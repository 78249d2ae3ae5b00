"""What a client can do, written once. The blocking and the asyncio client run these coroutines."""

import asyncio
import atexit
import json
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from ._dialer import Dialer, log, retry
from ._engine import Engine
from ._errors import Closed, Error, Gap, Malformed, NoMessage
from ._exit import fail_exit
from ._link import Frames, Link
from ._messages import (
    Data, Document, Job, Message, Outgoing, Receipt, encode, message, milliseconds, present,
    several, start_text, to_bytes, topic,
)
from ._pipeline import Pending, Pipeline
from ._requests import Requests
from ._stream import Stream
from ._worker import Worker

_CONNECT_TIMEOUT = 5.0
_DURATIONS = ("ack_timeout", "min_backoff", "max_backoff")
_LISTS = {"prefix": "prefixes", "match": "patterns"}

# In a handler, this is the session whose job it runs.
handling: ContextVar["Session | None"] = ContextVar("handling", default=None)


def _group_settings(settings: Document) -> Document:
    """Translate Python's names and units. The gateway refuses a name that it does not know."""
    translated: Document = {}
    for name, value in settings.items():
        if name in _DURATIONS:
            translated[name + "_ms"] = milliseconds(value)
        elif name in _LISTS:
            translated[_LISTS[name]] = several(value)
        elif name == "start":
            translated["from"] = start_text(value)
        else:
            translated[name] = value
    return present(**translated)


class Session:
    """A client's links, subscriptions and workers."""

    def __init__(self, hosts: str | Sequence[str], credentials: str | os.PathLike[str] | None,
                 timeout: float, link_timeout: float) -> None:
        if not timeout > 0:
            raise Malformed("the timeout must be above 0")
        self._timeout = timeout
        self._dialer = Dialer(hosts, credentials, link_timeout)
        self.engine = Engine()
        self.pipeline = Pipeline(self.engine, self._dialer, timeout)
        # A queue that is slow to take calls holds up their link, so other requests have their own.
        self._requests, self._calls = Requests(self._dialer), Requests(self._dialer)
        self._streams: list[Stream] = []
        self._workers: dict[Worker, asyncio.Task[None]] = {}
        self._closing: Future[None] | None = None
        atexit.register(self._shut_down_at_exit)

    async def connect(self) -> None:
        deadline = time.monotonic() + min(self._timeout, _CONNECT_TIMEOUT)
        while True:
            try:
                await self._requests.link(time.monotonic() + self._timeout)
                return
            except Error as error:
                await retry(error, deadline)

    async def _ask(self, verb: bytes, frame: bytes, repeatable: bool = True) -> Frames:
        return await self._requests.ask(verb, lambda *_: [frame], self._timeout, repeatable)

    async def publish(self, queue: str, key: Data, payload: Data, *,
                      headers: Mapping[str, str] | None = None, id: str | None = None,
                      delay: float | None = None, at: datetime | None = None,
                      ttl: float | None = None) -> Receipt:
        """Publish a message, and return once it is confirmed."""
        pending = Pending(Outgoing(queue, key, payload, headers, id, delay, at, ttl))
        confirmed = self.pipeline.watch(pending)
        if not self.pipeline.add(pending):
            await self.pipeline.add_later(pending)
        return await asyncio.wrap_future(confirmed)

    async def subscribe(self, queue: str, *, prefix: str | Sequence[str] | None = None,
                        match: str | Sequence[str] | None = None,
                        start: str | datetime | None = None, name: str | None = None,
                        until_end: bool = False,
                        on_gap: Callable[[Gap], object] | None = None) -> Stream:
        """Subscribe. The start is "now", "start", "last", a time, or a subscription's position."""
        request = present(queue=queue, prefixes=several(prefix), patterns=several(match), name=name,
                          until_end=until_end, **{"from": start_text(start)})
        return await self._open(Stream(self._dialer, b"SUBSCRIBE", request, self._timeout, on_gap))

    async def kpis(self, queue: str) -> Stream:
        """Subscribe to the queue's periodic reports."""
        return await self._open(Stream(self._dialer, b"KPIS", {"queue": queue}, self._timeout))

    async def _open(self, stream: Stream) -> Stream:
        await stream.open(time.monotonic() + self._timeout)
        self._streams = [other for other in self._streams if not other.closed] + [stream]
        return stream

    async def work(self, queue: str, group: str, start: Callable[[Job], Future[Any]],
                   should_stop: Callable[[], bool], concurrency: int, max_jobs: int | None,
                   create: bool, settings: Document) -> None:
        request = present(queue=queue, group=group, concurrency=concurrency, no_create=not create,
                          settings=_group_settings(settings) or None)
        worker = Worker(self._dialer, request, max_jobs, self._timeout, start, should_stop)
        task = self._workers[worker] = asyncio.create_task(worker.run())
        try:
            await task
        except asyncio.CancelledError:
            raise Closed("the client was closed while jobs ran", in_doubt=True) from None
        finally:
            del self._workers[worker]

    async def call(self, queue: str, key: Data, payload: Data, *, group: str | None = None,
                   headers: Mapping[str, str] | None = None, timeout: float | None = None) -> bytes:
        """Publish a job, and return its result."""
        name, body = topic(queue, key), to_bytes(payload)

        def frames(link: Link, left: float) -> Frames:
            options = encode(group=group, headers=headers and dict(headers),
                             timeout_ms=milliseconds(left))
            link.check_size(body, len(name) + len(options))
            return [name, body, options]

        timeout = self._timeout if timeout is None else timeout
        return (await self._calls.ask(b"CALL", frames, timeout, repeatable=False))[1]

    async def get(self, queue: str, key: Data) -> Message | None:
        """Return a key's last value, or None if it has none."""
        try:
            parts, payload = await self._ask(b"GET", topic(queue, key))
        except NoMessage:
            return None
        return message(to_bytes(key), payload, json.loads(parts))

    async def forget(self, queue: str, key: Data) -> None:
        """Delete a key's last value."""
        await self._ask(b"FORGET", topic(queue, key), repeatable=False)

    async def create_queue(self, name: str, *, if_not_exists: bool = False, durable: bool = False,
                           replicas: int | None = None, max_age: float | None = None,
                           max_bytes: int | None = None, when_full: str | None = None,
                           keyed: bool = False, key_parts: int | None = None,
                           dedupe_window: float | None = None, keep_last: bool | None = None,
                           host: str | None = None, no_plain_ports: bool = False) -> Document:
        """Create a queue, and describe it. A setting of a durable or keyed queue makes it one."""
        storage = present(replicas=replicas, max_age_ms=milliseconds(max_age), max_bytes=max_bytes,
                          when_full=when_full)
        keys = present(key_parts=key_parts, dedupe_window_ms=milliseconds(dedupe_window),
                       keep_last=keep_last or None)
        keyed = keyed or bool(keys)
        request = encode(name=name, host=host, no_plain_ports=no_plain_ports,
                         if_not_exists=if_not_exists, keyed=keys if keyed else None,
                         storage=storage if durable or keyed or storage else None)
        return dict(json.loads((await self._ask(b"CREATE-QUEUE", request, if_not_exists))[0]))

    async def create_group(self, /, queue: str, group: str, **settings: Any) -> None:
        """Create a group, unless it exists with these settings. The README lists them."""
        request = encode(queue=queue, group=group, settings=_group_settings(settings))
        await self._ask(b"CREATE-GROUP", request)

    async def stats(self, queue: str) -> Document:
        """Return the queue's figures over the last second."""
        return dict(json.loads((await self._ask(b"STATS", encode(queue=queue)))[0]))

    async def _close(self) -> None:
        for worker in self._workers:
            worker.stopping = True
        if self._workers:
            await asyncio.wait(self._workers.values(), timeout=self._timeout)
        # The program may have failed on an open subscription's last message, and caught that.
        closing = [self.pipeline.close(), *(stream.close(False) for stream in self._streams)]
        errors = [e for e in await asyncio.gather(*closing, return_exceptions=True) if e]
        self._dialer.close()
        for error in errors[1:]:
            log.error("closing the client: %s", error)
        if errors:
            raise errors[0]

    def shut_down(self) -> None:
        """Close everything, and end the engine. It blocks the caller's thread."""
        if not self.engine.running:
            return
        self._closing = self._closing or self.engine.submit(self._close())
        if handling.get() is self and self._workers:
            return  # The closing waits for this handler, so the next call gets its outcome.
        atexit.unregister(self._shut_down_at_exit)
        try:
            self._closing.result()
        finally:
            self.engine.stop()

    def _shut_down_at_exit(self) -> None:
        try:
            self.shut_down()
        except BaseException:
            fail_exit()
            raise
