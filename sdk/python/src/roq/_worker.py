"""A worker: it starts jobs, extends them while they run, and answers them."""

import asyncio
import json
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from ._dialer import Dialer, log, retry
from ._engine import Signal
from ._errors import PASSING, AcksLost, Closed, Error, Reject, Retry, TooLarge, from_gateway
from ._lease import Keeper, Lease
from ._link import Frames, Link
from ._messages import Document, Job, encode, message, milliseconds, to_bytes

_TAG = b"w"
_MAX_ERROR = 4096
# A worker looks this often whether it is to stop.
_TICK = 0.1


def _result(value: object) -> bytes:
    if value is None:
        return b""
    if isinstance(value, (bytes, bytearray, memoryview, str)):
        return to_bytes(value)
    return json.dumps(value).encode()


def _answer(lease: Lease, outcome: "asyncio.Future[Any]") -> Frames:
    if outcome.cancelled():
        return [b"NACK", b"the handler was cancelled"]
    error = outcome.exception()
    if error is None:
        try:
            result = _result(outcome.result()) if lease.wants_result else b""
            lease.link.check_size(result)
            return [b"ACK", result]
        except (TooLarge, TypeError, ValueError) as cause:  # The job must not run again for this.
            error = Reject(f"the result cannot be sent: {cause}")
    text = str(error) if isinstance(error, (Reject, Retry)) else f"{type(error).__name__}: {error}"
    comment = text[:_MAX_ERROR].encode(errors="replace")
    if isinstance(error, Reject):
        return [b"REJECT", comment]
    if isinstance(error, Retry):
        return [b"NACK", comment, b"%d" % max(milliseconds(error.delay) or 0, 1)]
    log.warning("the job %r has failed", lease.job.key, exc_info=error)
    return [b"NACK", comment]


class Worker:
    """Works for a group until it is stopped. The function start runs a job on another thread."""

    def __init__(self, dialer: Dialer, request: Document, max_jobs: int | None, timeout: float,
                 start: Callable[[Job], Future[Any]], should_stop: Callable[[], bool]) -> None:
        self._dialer, self._request, self._timeout = dialer, request, timeout
        self._jobs_left, self._start, self._should_stop = max_jobs, start, should_stop
        self._link: Link | None = None
        self._changed = Signal()
        self._running: set[Lease] = set()
        # Jobs wait here while those of a lost link still fill the slots.
        self._waiting: deque[Lease] = deque()
        # A gateway that stops may not have read the last answers, one for each slot.
        self._last_answered: deque[Lease] = deque(maxlen=request["concurrency"])
        self._keeper = Keeper(dialer, f"{request['queue']}/{request['group']}".encode(), timeout)
        self._values: dict[str, bytes] = {}
        self._ack_timeout = math.inf
        self._deadline = time.monotonic() + timeout
        self._ordered = self._stopped = self._answered = False
        self.stopping = False

    def _is_ending(self) -> bool:
        return self.stopping or self._should_stop() or self._jobs_left == 0

    def _is_full(self) -> bool:
        return len(self._running) >= int(self._request["concurrency"])

    async def run(self) -> None:
        """Return once the worker has stopped, and no handler runs."""
        try:
            while not self._is_ending():
                if self._is_full():  # A new job would wait behind those of a lost link.
                    await self._changed.wait(_TICK)
                    continue
                try:
                    await self._work()
                    break
                except Error as error:
                    await retry(error, self._deadline)
        except Error:
            await self._await_jobs()
            raise
        cut_off = not self._stopped and any(lease.job.lost.is_set() for lease in self._running)
        if not await self._await_jobs() or cut_off:
            raise AcksLost("the link was lost before the last jobs were acked, so they may "
                           "run again", in_doubt=True)

    async def _await_jobs(self) -> bool:
        """Report whether the answers of the detached jobs are stored."""
        stored = await self._keeper.finish()
        while self._running:
            await self._changed.wait()
        return stored

    async def _work(self) -> None:
        link = self._link = await self._dialer.dial()
        link.on_message, link.on_close = self._receive, self._lose
        self._answered = False
        try:
            request = encode(**self._request, max_jobs=self._jobs_left)
            await link.request(b"WORK", request, tag=_TAG, timeout=self._timeout)
            self._deadline = math.inf  # A worker that has begun outlasts any outage.
            await self._serve(link)
        except PASSING as error:
            self._dialer.drop(link, error)
            if self._is_ending() and self._answered and error.in_doubt:
                raise AcksLost(f"the last answers may be lost: {error}", in_doubt=True) from None
            raise
        finally:
            link.close(Closed("the worker has stopped"))

    async def _serve(self, link: Link) -> None:
        extended = time.monotonic()
        told = False
        while not self._stopped:
            if link.error:
                log.warning("the worker of %s was cut off: %s", self._request["queue"], link.error)
                raise link.error
            if not told and self._is_ending():
                told = self.stopping = True
                link.send(b"STOP")
                self._start_jobs()
            if time.monotonic() - extended >= self._ack_timeout / 4:
                extended = time.monotonic()
                self._extend(link)
            await self._changed.wait(min(_TICK, self._ack_timeout / 8))

    def _extend(self, link: Link) -> None:
        leases = [lease for lease in (*self._running, *self._waiting)
                  if not lease.job.lost.is_set() and not lease.detached]
        for lease in leases:
            if time.monotonic() - link.heard > self._ack_timeout:  # The gateway cannot tell us.
                lease.lose()
            else:
                link.send(b"EXTEND", lease.id)
        if leases:
            link.send(b"PING")

    def _receive(self, frames: Frames) -> None:
        assert self._link
        match frames:
            case [b"JOB", _, key, payload, text]:
                parts = json.loads(text)
                job = Job(**vars(message(key, payload, parts)), attempt=parts["attempt"],
                          ordered=self._ordered, values=self._values)
                self._ack_timeout = min(self._ack_timeout, parts["ack_timeout_ms"] / 1000)
                self._waiting.append(
                    Lease(job, parts["job"].encode(), self._link, parts["wants_result"]))
                self._start_jobs()
            case [b"GROUP", _, text]:
                group = json.loads(text)
                self._ordered = group.get("ordered", False)
                self._ack_timeout = group.get("ack_timeout_ms", math.inf) / 1000
            case [b"VALUES", _, *pairs]:
                self._values = {n.decode(): v for n, v in zip(pairs[::2], pairs[1::2])}
            case [b"DETACHED", _, text]:
                self._detach(json.loads(text))
            case [b"STOPPED", _]:
                self._stopped = True
                self._changed.notify()
            case [b"FAILED", tag, text] if tag == _TAG:
                self._link.close(from_gateway(json.loads(text)))
            case [b"FAILED", tag, text]:
                log.info("a job is lost: %s", from_gateway(json.loads(text)))
                for lease in (*self._running, *self._waiting):
                    if lease.id == tag and lease.link is self._link:
                        lease.lose()

    def _detach(self, jobs: Document) -> None:
        while self._waiting:
            self._send(self._waiting.popleft(), b"RELEASE")
        for lease in (*self._running, *self._last_answered):
            if parts := jobs.get(lease.id.decode()):
                self._keeper.add(lease, parts["token"].encode(), parts["timeout_ms"] / 1000)

    def _send(self, lease: Lease, *answer: bytes) -> None:
        lease.send(*answer)
        if not lease.link.error:
            self._last_answered.append(lease)

    def _lose(self, error: Error) -> None:
        self._waiting.clear()
        for lease in self._running:
            if not lease.detached:
                lease.lose()
        self._changed.notify()

    def _start_jobs(self) -> None:
        while self._waiting:
            if self._is_ending() or self._waiting[0].job.lost.is_set():
                lease = self._waiting.popleft()
                if self._is_ending():  # Without a STOP first, the job would come straight back.
                    lease.link.send(b"STOP")
                self._send(lease, b"RELEASE")
            elif not self._is_full():
                self._start_job(self._waiting.popleft())
            else:
                return

    def _start_job(self, lease: Lease) -> None:
        try:
            outcome = asyncio.wrap_future(self._start(lease.job))
        except RuntimeError:  # The program's loop or interpreter is shutting down.
            self.stopping = True
            self._waiting.appendleft(lease)
            return
        self._running.add(lease)
        if self._jobs_left:
            self._jobs_left -= 1
        outcome.add_done_callback(lambda _: self._finish(lease, outcome))

    def _finish(self, lease: Lease, outcome: "asyncio.Future[Any]") -> None:
        self._running.remove(lease)
        self._answered = True
        self._send(lease, *_answer(lease, outcome))
        self._start_jobs()
        self._changed.notify()
