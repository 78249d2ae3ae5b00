"""Pipelined publishing. The program's threads add messages, and the engine's sends them."""

import asyncio
import json
import threading
import time
from collections import deque
from concurrent.futures import Future

from ._dialer import Dialer, pause
from ._engine import Engine, Signal
from ._errors import (
    PASSING, Closed, DeliveryError, Error, Timeout, TooLarge, Unavailable, from_gateway,
)
from ._link import Frames, Link
from ._messages import Outgoing, Receipt, receipt, send_options, to_bytes, topic

# Publishing waits while this much has no outcome.
_MAX_MESSAGES, _MAX_BYTES = 8192, 32 << 20


class Pending:
    """A message on its way, and then its outcome. Its sender is the one to hear of a failure."""
    __slots__ = ("message", "sender", "frames", "size", "deadline", "in_doubt", "outcome", "future")

    def __init__(self, message: Outgoing, sender: object = None) -> None:
        self.message, self.sender = message, sender
        name, payload = topic(message.queue, message.key), to_bytes(message.payload)
        self.frames: tuple[bytes, ...] = (b"SEND", name, payload)
        self.size = len(name) + len(payload)
        if message[3:] != (None, None, None, None, None):
            self.frames += (send_options(message),)
            self.size += len(self.frames[3])
        self.deadline = 0.0
        self.in_doubt = False
        self.outcome: list[int] | Error | None = None
        self.future: Future[Receipt] | None = None

    def resolve(self) -> None:
        """Give the outcome to whoever waits for it."""
        if self.future and isinstance(self.outcome, Error):
            self.future.set_exception(self.outcome)
        elif self.future and isinstance(self.outcome, list):
            self.future.set_result(receipt(self.outcome))


class Pipeline:
    """Keeps messages in order over one link at a time. Any thread may call add and watch."""

    def __init__(self, engine: Engine, dialer: Dialer, timeout: float) -> None:
        self._engine, self._dialer, self._timeout = engine, dialer, timeout
        self._link: Link | None = None
        self._task: asyncio.Task[None] | None = None
        self._cause: Error | None = None
        self._changed, self._progress = Signal(), Signal()
        # From the oldest to the newest, messages are in these three.
        self._retries: deque[Pending] = deque()
        self._sent: deque[Pending] = deque()
        self._unsent: deque[Pending] = deque()

        self._lock = threading.Lock()  # It guards the fields below, and each outcome and future.
        self._count = self._bytes = 0
        self._woken = self._closed = False
        self._failures: dict[object, dict[Pending, Error]] = {}  # by sender

    def add(self, pending: Pending) -> bool:
        """Take a message, unless there is no room."""
        with self._lock:
            if self._closed:
                raise Closed("the client is closed")
            if self._count >= _MAX_MESSAGES or self._bytes >= _MAX_BYTES:
                return False
            if not self._woken:
                self._engine.call(self._wake)
                self._woken = True
            pending.deadline = time.monotonic() + self._timeout
            self._count += 1
            self._bytes += pending.size
            self._unsent.append(pending)
            return True

    async def add_later(self, pending: Pending) -> None:
        """Take a message once there is room for many, since each switch of threads is costly."""
        while self._count > _MAX_MESSAGES / 2 or self._bytes > _MAX_BYTES / 2 \
                or not self.add(pending):
            await self._progress.wait()

    def watch(self, pending: Pending) -> Future[Receipt]:
        """Return a message's future, which then reports its failure in place of flush."""
        with self._lock:
            if not pending.future:
                pending.future = Future()
                pending.future.set_running_or_notify_cancel()  # One waiter cannot cancel it.
                self._forget_failure(pending)
                pending.resolve()
            return pending.future

    def _forget_failure(self, pending: Pending) -> None:
        failures = self._failures.get(pending.sender, {})
        if failures.pop(pending, None) and not failures:
            del self._failures[pending.sender]

    def report(self, *senders: object) -> None:
        """Raise the failures that these senders have not heard of."""
        if not self._failures:
            return
        with self._lock:
            failures = [(pending.message, error) for sender in senders
                        for pending, error in self._failures.pop(sender, {}).items()]
        if failures:
            raise DeliveryError(failures)

    async def flush(self, sender: object) -> None:
        """Wait until each of a sender's messages so far has an outcome, and then report."""
        for pending in [*self._retries, *self._sent, *self._unsent.copy()]:
            while pending.sender is sender and pending.outcome is None:
                await self._progress.wait()
        self.report(sender)

    async def close(self) -> None:
        """Wait for all messages, and report for all senders."""
        with self._lock:
            self._closed = True
        while self._count:
            await self._progress.wait()
        self.report(*self._failures.copy())

    def _wake(self) -> None:
        with self._lock:
            self._woken = False
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._run())
        self._send()

    async def _run(self) -> None:
        """Keep a link open, and the deadlines, for as long as there are messages."""
        while self._count:
            self._expire()
            if self._link:
                await self._changed.wait(0.25)
                if not self._link:
                    await pause()
            elif self._count:
                await self._connect()

    async def _connect(self) -> None:
        try:
            link = await self._dialer.dial()
        except Error as error:
            self._cause = error
            while self._unsent and not isinstance(error, PASSING):
                self._fail(self._unsent.popleft(), error)
            await pause()
            return
        self._expire()
        self._link, self._cause = link, None
        link.on_message, link.on_close = self._receive, self._lose
        self._send()

    def _expire(self) -> None:
        now = time.monotonic()
        if self._link and self._sent and self._sent[0].deadline <= now:
            self._link.close(Timeout(f"no receipt came within {self._timeout:g} s", in_doubt=True))
        while self._unsent and self._unsent[0].deadline <= now:
            self._fail(self._unsent.popleft(), self._cause or Timeout("it was not sent in time"))

    def _send(self) -> None:
        link = self._link
        if not link or self._retries:
            return
        for _ in range(min(len(self._unsent), link.limits["max_unanswered"] - len(self._sent))):
            pending = self._unsent.popleft()
            try:
                link.check_size(pending.frames[2], pending.size - len(pending.frames[2]))
            except TooLarge as error:
                self._fail(pending, error)
                continue
            self._sent.append(pending)
            link.send(*pending.frames)

    def _receive(self, frames: Frames) -> None:
        if frames[0] != b"RECEIPTS":
            return
        for element in json.loads(frames[1]):
            pending = self._sent.popleft()
            if isinstance(element, dict):
                self._retry_or_fail(pending, from_gateway(element))
                continue
            while self._retries:  # A later message is stored, so these would be out of order.
                self._fail(self._retries.popleft(), self._cause or Unavailable("it was overtaken"))
            self._finish(pending, element)
        self._progress.notify()
        if self._link and self._cause and self._retries and not self._sent:
            self._link.close(self._cause)
        self._send()

    def _lose(self, error: Error) -> None:
        if self._link:
            self._dialer.drop(self._link, error)
        self._link = None
        while self._sent:
            self._retry_or_fail(self._sent.popleft(), error)
        self._unsent.extendleft(reversed(self._retries))
        self._retries.clear()
        self._changed.notify()

    def _retry_or_fail(self, pending: Pending, error: Error) -> None:
        pending.in_doubt = pending.in_doubt or error.in_doubt
        if isinstance(error, PASSING) and (pending.message.id or not pending.in_doubt):
            self._cause = error
            self._retries.append(pending)
        else:
            self._fail(pending, error)

    def _fail(self, pending: Pending, cause: Error) -> None:
        self._finish(pending, type(cause)(str(cause), pending.in_doubt))
        self._progress.notify()

    def _finish(self, pending: Pending, outcome: list[int] | Error) -> None:
        with self._lock:
            self._count -= 1
            self._bytes -= pending.size
            pending.outcome = outcome
            if pending.future:
                pending.resolve()
            elif isinstance(outcome, Error):
                self._failures.setdefault(pending.sender, {})[pending] = outcome
