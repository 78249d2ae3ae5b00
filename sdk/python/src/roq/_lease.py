"""A job that a worker holds, and how it outlasts a gateway that stops."""

import asyncio
import json
import time
from dataclasses import dataclass, field

from ._dialer import Dialer, log, pause
from ._engine import Signal
from ._errors import PASSING, Closed, Error
from ._link import Frames, Link
from ._messages import Job
from ._requests import Requests

# A handler has the last sixth of the ack timeout to stop in.
_USABLE = 5 / 6


@dataclass(eq=False)
class Lease:
    """A job, which is answered on the link that it came by, until it is detached."""
    job: Job
    id: bytes
    link: Link
    wants_result: bool
    detached: bool = False
    # The verb, and the frames that follow the job's ID.
    answer: Frames | None = None
    answered: Signal = field(default_factory=Signal)

    def lose(self) -> None:
        self.job.lost.set()
        if self.job._cancel and not self.answer:
            self.job._cancel()

    def send(self, verb: bytes, *frames: bytes) -> None:
        self.answer = [verb, *frames]
        self.answered.notify()
        self.link.send(verb, self.id, *frames)


class Keeper:
    """Extends and answers detached jobs, at any gateway."""

    def __init__(self, dialer: Dialer, group: bytes, timeout: float) -> None:
        self._requests, self._group, self._timeout = Requests(dialer), group, timeout
        self._tasks: set[asyncio.Task[bool]] = set()

    def add(self, lease: Lease, token: bytes, seconds: float) -> None:
        """Keep a job whose attempt lasts for so long, unless it is extended."""
        lease.detached = True
        task = asyncio.create_task(self._keep(lease, token, seconds))
        self._tasks.add(task)
        task.add_done_callback(self._forget)

    async def finish(self) -> bool:
        """Wait for the jobs that are left, and report whether all their answers are stored."""
        return all(await asyncio.gather(*self._tasks))

    def _forget(self, task: "asyncio.Task[bool]") -> None:
        self._tasks.remove(task)
        if not self._tasks:
            self._requests.hang_up(Closed("no job is detached"))

    async def _keep(self, lease: Lease, token: bytes, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        expiry = loop.call_later(seconds * _USABLE, lease.lose)
        try:
            while not lease.job.lost.is_set():
                began, answer = time.monotonic(), lease.answer
                ack_timeout = await self._ask(token, *(answer or [b"EXTEND"]))
                if ack_timeout is None:
                    await pause()
                    continue
                if answer:
                    return True
                expiry.cancel()
                expiry = loop.call_at(began + ack_timeout * _USABLE, lease.lose)
                if not lease.answer:
                    await lease.answered.wait(ack_timeout / 4)
            log.warning("the job %r is lost: no host could be reached in time", lease.job.key)
        except Error as error:
            log.warning("the job %r is lost: %s", lease.job.key, error)
            lease.lose()
        finally:
            expiry.cancel()
        return False

    async def _ask(self, token: bytes, verb: bytes, *frames: bytes) -> float | None:
        """Return the group's ack timeout, or None after a failure that may pass."""
        try:
            link = await self._requests.link(time.monotonic() + self._timeout)
            reply = await link.request(b"ANSWER", self._group, verb, token, *frames,
                                       timeout=self._timeout)
        except PASSING as error:
            self._requests.hang_up(error)
            return None
        return float(json.loads(reply[0])["ack_timeout_ms"]) / 1000
