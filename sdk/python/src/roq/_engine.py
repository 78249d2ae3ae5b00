"""The thread that does all of a client's I/O, so that it goes on whatever the program does."""

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import Closed

T = TypeVar("T")


class Engine:
    """An event loop on a thread of its own. Any thread may call the methods."""

    def __init__(self) -> None:
        self._loop = asyncio.SelectorEventLoop()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._stopped = False
        self._thread = threading.Thread(target=self._run, name="roq", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        self._loop.run_forever()
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.gather(*tasks, return_exceptions=True))
        self._loop.close()

    @property
    def running(self) -> bool:
        """Whether the thread takes work. It does not exist in the child of a fork."""
        return not self._stopped and os.getpid() == self._process

    def _check(self) -> None:
        if not self.running:
            raise Closed("the client is closed, or was connected before a fork")

    def call(self, function: Callable[[], object]) -> None:
        """Have the thread call a function soon."""
        with self._lock:
            self._check()
            self._loop.call_soon_threadsafe(function)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Have the thread run a coroutine."""
        with self._lock:
            try:
                self._check()
            except Closed:
                work.close()
                raise
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def stop(self) -> None:
        """End the thread, and wait for it."""
        with self._lock:
            if not self.running:
                return
            self._stopped = True
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


class Signal:
    """Wakes the coroutines that wait for a change."""

    def __init__(self) -> None:
        self._waiters: set[asyncio.Future[None]] = set()

    def notify(self) -> None:
        while self._waiters:
            self._waiters.pop().set_result(None)

    async def wait(self, timeout: float | None = None) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=timeout)
        finally:
            self._waiters.discard(waiter)
