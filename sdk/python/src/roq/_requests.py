"""Requests that share a link, and are sent again where that is safe."""

import asyncio
import time
from collections.abc import Callable

from ._dialer import Dialer, retry
from ._errors import Error, Timeout, Unavailable
from ._link import Frames, Link

# The gateway gets this much longer than a request's timeout to say what became of it.
_GRACE = 1.0
# A failure that gateways have reported this often is not about to pass.
_MAX_FAILURES = 8


class Requests:
    """A link that is opened when it is needed."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._link: Link | None = None
        self._dialing: asyncio.Task[Link] | None = None

    async def link(self, deadline: float) -> Link:
        """Return an open link. All who ask meanwhile share one round of the hosts."""
        if self._link and not self._link.error:
            return self._link
        if not self._dialing or self._dialing.done():
            self._dialing = asyncio.create_task(self._dial())
            # A failure that nobody waits for any more is of no interest.
            self._dialing.add_done_callback(lambda task: task.cancelled() or task.exception())
        dialing = self._dialing
        await asyncio.wait([dialing], timeout=deadline + _GRACE - time.monotonic())
        if not dialing.done():
            raise Unavailable("no host has answered in time")
        return dialing.result()

    async def _dial(self) -> Link:
        link = self._link = await self._dialer.dial()
        link.on_close = lambda error: self._dialer.drop(link, error)
        return link

    def hang_up(self, error: Error) -> None:
        """Close the present link, so that the next request tries another host first."""
        if self._link:
            self._link.close(error)

    async def ask(self, verb: bytes, frames: Callable[[Link, float], Frames], timeout: float,
                  repeatable: bool) -> Frames:
        """Return the answer. The function frames gets the link, and the seconds that are left."""
        deadline = time.monotonic() + timeout
        in_doubt, failures = False, 0
        while True:
            link = None
            try:
                link = await self.link(deadline)
                left = max(deadline - time.monotonic(), 0.001)
                return await link.request(verb, *frames(link, left), timeout=left + _GRACE)
            except Error as error:
                if link and not link.error:
                    failures += 1
                    if isinstance(error, Unavailable) and link.idle:
                        link.close(error)  # Its host may be cut off from the others.
                in_doubt = in_doubt or error.in_doubt
                if isinstance(error, Timeout) or (in_doubt and not repeatable):
                    raise
                await retry(type(error)(str(error), in_doubt),
                            deadline if failures < _MAX_FAILURES else 0)
