"""The asyncio client. It has the calls of the blocking one, to be awaited."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from ._errors import Closed, Gap, Malformed
from ._messages import Data, Document, Job, Message, Outgoing, Receipt
from ._pipeline import Pending, Pipeline
from ._session import Session, handling
from ._stream import Stream

__all__ = ["connect", "Client", "Delivery", "Publisher", "Subscription"]

P = ParamSpec("P")
T = TypeVar("T")


async def _run(session: Session, work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.wrap_future(session.engine.submit(work))
    try:
        await asyncio.wait([future])
    finally:
        future.cancel()  # If the caller was cancelled, nobody waits for it.
    if future.cancelled():
        raise Closed("the client was closed meanwhile", in_doubt=True)
    return future.result()


def _awaitable(method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
               ) -> Callable[Concatenate["Client", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def run(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run(client._session, method(client._session, *args, **kwargs))
    return run


class Delivery:
    """A message that send has taken."""
    __slots__ = ("_pipeline", "_pending")

    def __init__(self, pipeline: Pipeline, pending: Pending) -> None:
        self._pipeline, self._pending = pipeline, pending

    async def wait(self) -> Receipt:
        """Return its receipt, or raise its error."""
        # A concurrent future that runs cannot be cancelled, so the receipt outlasts this wait.
        return await asyncio.wrap_future(self._pipeline.watch(self._pending))


class Publisher:
    """Sends to one queue without waiting, and reports on its own messages alone."""

    def __init__(self, session: Session, queue: str) -> None:
        self._session, self._queue = session, queue

    async def send(self, key: Data, payload: Data, *, headers: Mapping[str, str] | None = None,
                   id: str | None = None, delay: float | None = None, at: datetime | None = None,
                   ttl: float | None = None) -> Delivery:
        """Take a message. If earlier ones have failed, raise DeliveryError instead."""
        pipeline = self._session.pipeline
        pipeline.report(self)
        pending = Pending(Outgoing(self._queue, key, payload, headers, id, delay, at, ttl), self)
        if not pipeline.add(pending):
            await _run(self._session, pipeline.add_later(pending))
        return Delivery(pipeline, pending)

    async def flush(self) -> None:
        """Wait for the messages so far. Raise DeliveryError for those that have failed."""
        await _run(self._session, self._session.pipeline.flush(self))

    async def __aenter__(self) -> "Publisher":
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        if kind is None:  # Otherwise the client's close reports the failures.
            await self.flush()


class Subscription(Generic[T]):
    """An iterator for one task. An async with block closes it, or aborts it after an exception."""

    def __init__(self, session: Session, stream: Stream) -> None:
        self._session, self._stream = session, stream

    @property
    def position(self) -> str | None:
        """A start from which a new subscription goes on after the last message of this one."""
        return self._stream.position

    @property
    def standby(self) -> bool:
        """Whether another subscriber had the name, and no message has come since."""
        return self._stream.standby

    async def next(self, timeout: float = math.inf) -> T | None:
        """Return the next message, or None at the end. Raise Timeout if none comes in time."""
        deadline = time.monotonic() + timeout
        while (item := self._stream.take()) is None:
            if self._stream.closed or not await _run(self._session, self._stream.fill(deadline)):
                return None
        return cast(T, item)

    async def commit(self) -> None:
        """Count the last message as handled, and wait until the name has stored that."""
        await _run(self._session, self._stream.commit())

    async def close(self) -> None:
        """Commit, and end the subscription."""
        await self._close(True)

    async def abort(self) -> None:
        """End the subscription, and leave the last message to the name's next subscriber."""
        await self._close(False)

    async def _close(self, handled: bool) -> None:
        if not self._stream.closed:
            await _run(self._session, self._stream.close(handled))

    def __aiter__(self) -> "Subscription[T]":
        return self

    async def __anext__(self) -> T:
        item = await self.next()
        if item is None:
            raise StopAsyncIteration
        return item

    async def __aenter__(self) -> "Subscription[T]":
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await self._close(kind is None)


class Client:
    """A connection to a cluster. Await it or enter it first. Times are in seconds."""

    def __init__(self, session: Session) -> None:
        self._session = session

    publish = _awaitable(Session.publish)
    call = _awaitable(Session.call)
    get = _awaitable(Session.get)
    forget = _awaitable(Session.forget)
    create_queue = _awaitable(Session.create_queue)
    create_group = _awaitable(Session.create_group)
    stats = _awaitable(Session.stats)

    def publisher(self, queue: str) -> Publisher:
        """Return a publisher for many messages. It costs nothing, so give each task its own."""
        return Publisher(self._session, queue)

    async def subscribe(self, queue: str, *, prefix: str | Sequence[str] | None = None,
                        match: str | Sequence[str] | None = None,
                        start: str | datetime | None = None, name: str | None = None,
                        until_end: bool = False,
                        on_gap: Callable[[Gap], object] | None = None) -> Subscription[Message]:
        """Subscribe. The start is "now", "start", "last", a time, or a subscription's position."""
        opening = self._session.subscribe(queue, prefix=prefix, match=match, start=start, name=name,
                                          until_end=until_end, on_gap=on_gap)
        return Subscription(self._session, await _run(self._session, opening))

    async def kpis(self, queue: str) -> Subscription[Document]:
        """Subscribe to the queue's periodic reports."""
        return Subscription(self._session, await _run(self._session, self._session.kpis(queue)))

    async def work(self, queue: str, group: str, handler: Callable[[Job], object], *,
                   concurrency: int = 1, max_jobs: int | None = None, create: bool = True,
                   stop: asyncio.Event | None = None, **settings: Any) -> None:
        """Run jobs until stop is set, or this is cancelled. Then let the running ones finish.

        An async handler runs as a task, which is cancelled if its job is ordered and gets lost.
        Any other handler runs on a thread.
        """
        if concurrency < 1:
            raise Malformed("the concurrency must be at least 1")
        loop, cancelled = asyncio.get_running_loop(), threading.Event()
        threads = ThreadPoolExecutor(concurrency, "roq-job")
        working = asyncio.ensure_future(_run(self._session, self._session.work(
            queue, group,
            lambda job: asyncio.run_coroutine_threadsafe(
                _handle(self._session, handler, job, threads), loop),
            lambda: cancelled.is_set() or bool(stop and stop.is_set()),
            concurrency, max_jobs, create, settings)))
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            cancelled.set()
            await working
            raise
        finally:
            threads.shutdown(wait=False)

    async def close(self) -> None:
        """Stop the workers, flush, and abort the subscriptions that are still open."""
        await asyncio.to_thread(self._session.shut_down)

    def __await__(self) -> Generator[Any, None, "Client"]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> "Client":
        try:
            await _run(self._session, self._session.connect())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _handle(session: Session, handler: Callable[[Job], object], job: Job,
                  threads: ThreadPoolExecutor) -> object:
    handling.set(session)
    loop = asyncio.get_running_loop()
    is_async = bool(inspect.iscoroutinefunction(handler))
    if is_async:
        result = handler(job)
    else:
        result = await loop.run_in_executor(threads, contextvars.copy_context().run, handler, job)
    if not inspect.isawaitable(result):
        return result
    task = asyncio.ensure_future(result)

    def cancel() -> None:
        job._cancel = None
        with contextlib.suppress(RuntimeError):  # A loop that is closed has no task to cancel.
            loop.call_soon_threadsafe(task.cancel)

    if job.ordered:
        job._cancel = cancel
        if job.lost.is_set():
            cancel()
    return await task


def connect(hosts: str | Sequence[str] = "127.0.0.1", *,
            credentials: str | os.PathLike[str] | None = None, timeout: float = 30,
            link_timeout: float = 10) -> Client:
    """Return a client to await, or for an async with block. See roq.connect for the arguments."""
    return Client(Session(hosts, credentials, timeout, link_timeout))
