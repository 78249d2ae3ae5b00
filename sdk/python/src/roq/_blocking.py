"""The blocking client, which waits for the session's coroutines."""

import functools
import math
import os
import threading
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from datetime import datetime
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from ._errors import Closed, Gap, Malformed
from ._messages import Data, Document, Job, Message, Outgoing, Receipt
from ._pipeline import Pending, Pipeline
from ._session import Session, handling
from ._stream import Stream

P = ParamSpec("P")
T = TypeVar("T")


def _wait(future: Future[T]) -> T:
    try:
        return future.result()
    except CancelledError:
        raise Closed("the client was closed meanwhile", in_doubt=True) from None
    finally:
        future.cancel()  # After a KeyboardInterrupt, nobody waits for it.


def _blocking(method: Callable[Concatenate[Session, P], Coroutine[Any, Any, T]],
              ) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method)
    def run(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return _wait(client._session.engine.submit(method(client._session, *args, **kwargs)))
    return run


class Delivery:
    """A message that send has taken."""
    __slots__ = ("_pipeline", "_pending")

    def __init__(self, pipeline: Pipeline, pending: Pending) -> None:
        self._pipeline, self._pending = pipeline, pending

    def wait(self) -> Receipt:
        """Return its receipt, or raise its error."""
        return self._pipeline.watch(self._pending).result()


class Publisher:
    """Sends to one queue without waiting, and reports on its own messages alone."""

    def __init__(self, session: Session, queue: str) -> None:
        self._session, self._queue = session, queue

    def send(self, key: Data, payload: Data, *, headers: Mapping[str, str] | None = None,
             id: str | None = None, delay: float | None = None, at: datetime | None = None,
             ttl: float | None = None) -> Delivery:
        """Take a message. If earlier ones have failed, raise DeliveryError instead."""
        pipeline = self._session.pipeline
        pipeline.report(self)
        pending = Pending(Outgoing(self._queue, key, payload, headers, id, delay, at, ttl), self)
        if not pipeline.add(pending):
            _wait(self._session.engine.submit(pipeline.add_later(pending)))
        return Delivery(pipeline, pending)

    def flush(self) -> None:
        """Wait for the messages so far. Raise DeliveryError for those that have failed."""
        _wait(self._session.engine.submit(self._session.pipeline.flush(self)))

    def __enter__(self) -> "Publisher":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:  # Otherwise the client's close reports the failures.
            self.flush()


class Subscription(Generic[T]):
    """An iterator for one thread. A with block closes it, or aborts it after an exception."""

    def __init__(self, session: Session, stream: Stream) -> None:
        self._engine, self._stream = session.engine, stream

    @property
    def position(self) -> str | None:
        """A start from which a new subscription goes on after the last message of this one."""
        return self._stream.position

    @property
    def standby(self) -> bool:
        """Whether another subscriber had the name, and no message has come since."""
        return self._stream.standby

    def next(self, timeout: float = math.inf) -> T | None:
        """Return the next message, or None at the end. Raise Timeout if none comes in time."""
        deadline = time.monotonic() + timeout
        while (item := self._stream.take()) is None:
            if self._stream.closed or not _wait(self._engine.submit(self._stream.fill(deadline))):
                return None
        return cast(T, item)

    def commit(self) -> None:
        """Count the last message as handled, and wait until the name has stored that."""
        _wait(self._engine.submit(self._stream.commit()))

    def close(self) -> None:
        """Commit, and end the subscription."""
        self._close(True)

    def abort(self) -> None:
        """End the subscription, and leave the last message to the name's next subscriber."""
        self._close(False)

    def _close(self, handled: bool) -> None:
        if not self._stream.closed:
            _wait(self._engine.submit(self._stream.close(handled)))

    def __iter__(self) -> "Subscription[T]":
        return self

    def __next__(self) -> T:
        item = self.next()
        if item is None:
            raise StopIteration
        return item

    def __enter__(self) -> "Subscription[T]":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._close(kind is None)


class Client:
    """A connection to a cluster, which threads may share. Times are in seconds."""

    def __init__(self, session: Session) -> None:
        self._session = session

    publish = _blocking(Session.publish)
    call = _blocking(Session.call)
    get = _blocking(Session.get)
    forget = _blocking(Session.forget)
    create_queue = _blocking(Session.create_queue)
    create_group = _blocking(Session.create_group)
    stats = _blocking(Session.stats)

    def publisher(self, queue: str) -> Publisher:
        """Return a publisher for many messages. It costs nothing, so give each task its own."""
        return Publisher(self._session, queue)

    def subscribe(self, queue: str, *, prefix: str | Sequence[str] | None = None,
                  match: str | Sequence[str] | None = None, start: str | datetime | None = None,
                  name: str | None = None, until_end: bool = False,
                  on_gap: Callable[[Gap], object] | None = None) -> Subscription[Message]:
        """Subscribe. The start is "now", "start", "last", a time, or a subscription's position."""
        opening = self._session.subscribe(queue, prefix=prefix, match=match, start=start, name=name,
                                          until_end=until_end, on_gap=on_gap)
        return Subscription(self._session, _wait(self._session.engine.submit(opening)))

    def kpis(self, queue: str) -> Subscription[Document]:
        """Subscribe to the queue's periodic reports."""
        opening = self._session.kpis(queue)
        return Subscription(self._session, _wait(self._session.engine.submit(opening)))

    def work(self, queue: str, group: str, handler: Callable[[Job], object], *,
             concurrency: int = 1, max_jobs: int | None = None, create: bool = True,
             stop: threading.Event | None = None, **settings: Any) -> None:
        """Run jobs on threads until stop is set, or Ctrl-C. Then let the running ones finish."""
        if concurrency < 1:
            raise Malformed("the concurrency must be at least 1")
        interrupted = threading.Event()

        def handle(job: Job) -> object:
            handling.set(self._session)
            result = handler(job)
            if isinstance(result, Coroutine):  # Its job would count as done without having run.
                result.close()
                raise TypeError("an async handler needs roq.aio")
            return result

        with ThreadPoolExecutor(concurrency, "roq-job") as threads:
            working = self._session.engine.submit(self._session.work(
                queue, group, lambda job: threads.submit(handle, job),
                lambda: interrupted.is_set() or bool(stop and stop.is_set()),
                concurrency, max_jobs, create, settings))
            try:
                working.result()
            except (KeyboardInterrupt, SystemExit):
                interrupted.set()
                _wait(working)
                raise

    def close(self) -> None:
        """Stop the workers, flush, and abort the subscriptions that are still open."""
        self._session.shut_down()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(hosts: str | Sequence[str] = "127.0.0.1", *,
            credentials: str | os.PathLike[str] | None = None, timeout: float = 30,
            link_timeout: float = 10) -> Client:
    """Connect to one of the hosts, each HOST or HOST:GATEWAY_PORT.

    The credentials are a file, by default that of ROQ_CREDENTIALS. The timeout bounds a publish or
    a request. A host that is silent for link_timeout is given up for the next.
    """
    session = Session(hosts, credentials, timeout, link_timeout)
    try:
        _wait(session.engine.submit(session.connect()))
    except BaseException:
        session.shut_down()
        raise
    return Client(session)
