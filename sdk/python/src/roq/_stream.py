"""A subscription: its buffer, its position, and its way back after a lost link."""

import asyncio
import json
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from ._dialer import Dialer, log, retry
from ._engine import Signal
from ._errors import PASSING, Closed, Error, Gap, Timeout, from_gateway
from ._link import Frames, Link
from ._messages import Document, encode, message

_TAG = b"s"
_REPORT_INTERVAL = 0.1
# KPIs have no flow control, so only this many of the newest are kept.
_MAX_KPIS = 4096


class Stream:
    """What SUBSCRIBE or KPIS opens, on a link of its own. The program's thread may call take."""

    def __init__(self, dialer: Dialer, verb: bytes, request: Document, timeout: float,
                 on_gap: Callable[[Gap], object] | None = None) -> None:
        self._dialer, self._verb, self._request, self._timeout = dialer, verb, request, timeout
        self._on_gap = on_gap
        self._link: Link | None = None
        self._opening: asyncio.Task[None] | None = None
        self._reporter: asyncio.TimerHandle | None = None
        self._changed = Signal()
        self._error: Error | None = None
        self._opened = self._ended = self._transient = self._error_raised = False
        self._reported = 0
        self.closed = self.standby = False

        self._lock = threading.Lock()  # It guards the fields below.
        self._buffer: deque[tuple[Any, str | None]] = deque(
            maxlen=_MAX_KPIS if verb == b"KPIS" else None)
        # The counts start anew with each link, and the positions go on.
        self._given = self._handled = 0
        self._handled_position: str | None = None
        self.position: str | None = None
        self._missed = False

    def take(self) -> Any:
        """Count the last message as handled. Return the next, or None if none has arrived."""
        while True:
            with self._lock:
                if self.closed:
                    return None
                self._count_handled()
                if self._missed:
                    item, self._missed = Gap(None), False
                elif self._buffer:
                    item, position = self._buffer.popleft()
                    self._given += 1
                    self.position = position or self.position
                else:
                    return None
            if not isinstance(item, Gap):
                return item
            if not self._on_gap:
                raise item
            self._on_gap(item)

    def _count_handled(self) -> None:
        self._handled, self._handled_position = self._given, self.position

    async def fill(self, deadline: float) -> bool:
        """Wait until take has something. Return False if nothing more will come."""
        self._report()
        while not self.closed:
            if self._buffer or self._missed:
                return True
            self._check()
            if self._ended:
                await self.close(handled=True)  # This frees the name for its next subscriber.
                return False
            self._reopen()
            await self._wait(deadline, "no message has come in time")
        return False

    def _check(self) -> None:
        if self._error:
            self._error_raised = True
            raise self._error

    async def _wait(self, deadline: float, complaint: str, in_doubt: bool = False) -> None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise Timeout(complaint, in_doubt)
        await self._changed.wait(min(left, 60))

    async def open(self, deadline: float) -> None:
        """Subscribe, on one host after the other."""
        while True:
            try:
                return await self._subscribe()
            except Error as error:
                await retry(error, deadline)

    async def _subscribe(self) -> None:
        link = await self._dialer.dial()
        link.on_message, link.on_close = self._receive, self._lose
        self._link = link
        request = encode(**self._request, resume=self._handled_position)
        try:
            answer = await link.request(self._verb, request, tag=_TAG, timeout=self._timeout)
        except BaseException as error:
            link.close(error if isinstance(error, Error) else Closed("it was cancelled"))
            raise
        if link.error:
            raise link.error
        self._opened = True
        opened = json.loads(answer[0])
        with self._lock:
            self._missed = self._transient
            if not self.position:
                self.position = self._handled_position = opened.get("position")
        self._transient = self._verb == b"SUBSCRIBE" and not opened.get("durable")
        self.standby = opened.get("standby", False) and not self._buffer
        if self.standby:
            log.warning("standing by: another subscriber has the name %s", self._request["name"])

    def _reopen(self) -> None:
        if not self._link and (not self._opening or self._opening.done()):
            self._opening = asyncio.create_task(self._open_again())

    async def _open_again(self) -> None:
        try:
            await self.open(math.inf)
        except Error as error:
            self._error = error
        self._opening = None
        self._changed.notify()

    def _receive(self, frames: Frames) -> None:
        match frames:
            case [b"MSG", _, key, payload, text]:
                parts = json.loads(text)
                self._buffer.append((message(key, payload, parts), parts.get("position")))
                self.standby = False
            case [b"GAP", _, text]:
                parts = json.loads(text)
                dropped = None if parts.get("unknown") else parts.get("dropped", 0)
                gap = Gap(dropped, parts.get("rewound", False))
                self._buffer.append((gap, parts.get("position")))
            case [b"KPI", _, text]:
                self._buffer.append((json.loads(text), None))
            case [b"END", _]:
                self._ended = True
            case [b"FAILED", tag, text] if tag == _TAG and self._link:
                self._link.close(from_gateway(json.loads(text)))
        self._changed.notify()
        if not self._reporter:
            self._report_often()

    def _report(self) -> None:
        handled = self._handled
        if self._link and handled > self._reported and self._verb == b"SUBSCRIBE":
            self._reported = handled
            self._link.send(b"HANDLED", _TAG, b"%d" % handled)

    def _report_often(self) -> None:
        """Report until all is handled, since take does not wake this thread."""
        self._report()
        self._reporter = None
        if self._link and self._verb == b"SUBSCRIBE" \
                and (self._buffer or self._given > self._reported):
            loop = asyncio.get_running_loop()
            self._reporter = loop.call_later(_REPORT_INTERVAL, self._report_often)

    def _lose(self, error: Error) -> None:
        link, self._link = self._link, None
        with self._lock:
            self._ended = self._ended and not self._buffer
            self._buffer.clear()
            self._given = self._handled = self._reported = 0
        if link and isinstance(error, PASSING):
            if self._opened:
                log.warning("the subscription to %s will resume: %s", self._request["queue"], error)
            self._opened = False
            self._dialer.drop(link, error)
        else:
            self._error = error
        self._changed.notify()

    async def commit(self) -> None:
        """Count the last message as handled, and wait until the name has stored that."""
        if self.closed and self._ended and self._handled == self._given and not self._buffer:
            return
        if self.closed:
            raise Closed("the subscription is closed")
        with self._lock:
            self._count_handled()
        await self._store()

    async def _store(self) -> None:
        deadline = time.monotonic() + self._timeout
        while self._request.get("name") and self._handled_position:
            self._check()
            self._reopen()
            if not self._link or self._opening:
                await self._wait(deadline, "the position was not stored in time", in_doubt=True)
                continue
            request = encode(subscription=_TAG.decode(), count=self._handled)
            link = self._link
            try:
                await link.request(b"COMMIT", request, timeout=deadline - time.monotonic())
                return
            except Error as error:
                if not link.error:  # Otherwise the next round deals with the lost link.
                    await retry(error, deadline)

    async def close(self, handled: bool) -> None:
        """Store the position, with the last message if that is handled, and free the name."""
        with self._lock:
            if self.closed:
                return
            self.closed = True
            if handled:
                self._count_handled()
        self._changed.notify()
        try:
            if not self._error_raised:
                await self._store()
            await self._unsubscribe()
        finally:
            if self._opening:
                self._opening.cancel()
            if self._link:
                self._link.close(Closed("the subscription is closed"))

    async def _unsubscribe(self) -> None:
        if self._link and not self._opening and self._request.get("name"):
            try:
                await self._link.request(b"UNSUBSCRIBE", tag=_TAG, timeout=self._timeout)
            except PASSING as error:  # The position is stored, and the name is freed with the link.
                log.debug("unsubscribing: %s", error)
