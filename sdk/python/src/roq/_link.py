"""One connection to a gateway, from HELLO until it is lost. It lives on the engine's thread."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable

import zmq
from zmq.utils.monitor import parse_monitor_message

from ._errors import Error, Refused, Timeout, TooLarge, Unavailable, from_gateway
from ._messages import Document, encode, milliseconds

Frames = list[bytes]

# Plain integers are much quicker than pyzmq's enums.
_NOW, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)
_REFUSALS = {
    int(zmq.EVENT_HANDSHAKE_FAILED_AUTH): "does not know the key in the credentials",
    int(zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL):
        "failed the handshake: a secured cluster needs credentials, and an open one takes none",
}
_LOSSES = {
    int(zmq.EVENT_CONNECT_RETRIED): "takes no connection",
    int(zmq.EVENT_DISCONNECTED): "has closed the connection",
}
# libzmq ends a handshake with neither of these if the host refuses a socket that has no keys.
_HANDSHAKES = (int(zmq.EVENT_HANDSHAKE_SUCCEEDED), int(zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL))
_NO_KEYS = "refuses a client without credentials: pass credentials=FILE, or set ROQ_CREDENTIALS"
_HINT = " at once: are the credentials missing, or those of another cluster?"
# With CURVE, a frame that is this much over the largest payload ends the connection.
_SLACK = 128 << 10
_serials = itertools.count()


class Link:
    """A DEALER. Once error is set it is closed, and in_doubt there is about unanswered requests."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: str,
                 timeout: float) -> None:
        self.address = address
        self.error: Error | None = None
        self.limits: Document = {}
        self.heard = time.monotonic()
        self.on_message: Callable[[Frames], None] = lambda frames: None
        self.on_close: Callable[[Error], None] = lambda error: None
        self._loop = asyncio.get_running_loop()
        self._requests: dict[bytes, asyncio.Future[Frames | Error]] = {}
        self._timeout = timeout
        self._silent_pings = 0
        self._pinger: asyncio.TimerHandle | None = None
        self._will_read = False

        self._socket = context.socket(zmq.DEALER)
        self._socket.ipv6 = address.startswith("[")
        self._may_lack_keys = self._socket.mechanism == zmq.NULL
        self._monitor = self._socket.get_monitor_socket(
            sum(_REFUSALS) + sum(_LOSSES) + sum(_HANDSHAKES), f"inproc://roq-{next(_serials)}")
        self._loop.add_reader(self._socket.fileno(), self._read)
        self._loop.add_reader(self._monitor.fileno(), self._read_events)
        self._loop.call_soon(self._read_events)

    async def open(self, timeout: float) -> None:
        """Connect, and wait for the gateway's WELCOME."""
        self._socket.connect(f"tcp://{self.address}")
        hello = encode(version=1, timeout_ms=milliseconds(self._timeout))
        try:
            self.limits = json.loads((await self._ask(b"", [b"HELLO", hello], timeout))[0])
        except Timeout as error:
            raise Timeout(f"{error}: is that the port of a gateway, 5200 by default?") from None
        if self.error:
            raise self.error
        self._ping()

    def send(self, *frames: bytes) -> None:
        """Send a message. If the link is lost, its owner learns of that from on_close."""
        if self.error:
            return
        send = self._socket.send
        try:
            for frame in frames[:-1]:
                send(frame, _MORE)
            send(frames[-1], _NOW)
        except zmq.Again:
            pass  # Only a socket that has lost its connection refuses, and the monitor tells that.
        if not self._will_read:  # A send can use up the wake-up for a message that has arrived.
            self._will_read = True
            self._loop.call_soon(self._read)

    def check_size(self, payload: bytes, others: int = 0) -> None:
        """Refuse a message that could cost the whole connection."""
        limit = self.limits["max_payload"]
        if len(payload) > limit:
            raise TooLarge(f"a payload of {len(payload)} bytes is over the limit of {limit}")
        if others > limit + _SLACK:
            raise TooLarge(f"a key and options of {others} bytes are over the limit")

    async def request(self, verb: bytes, *frames: bytes, timeout: float,
                      tag: bytes = b"") -> Frames:
        """Return the frames that follow the tag in the answer."""
        tag = tag or b"r%d" % next(_serials)
        return await self._ask(tag, [verb, tag, *frames], timeout)

    @property
    def idle(self) -> bool:
        """Whether every request has its answer."""
        return not self._requests

    async def _ask(self, tag: bytes, frames: Frames, timeout: float) -> Frames:
        if self.error:
            raise Unavailable(str(self.error))
        answer = self._requests[tag] = self._loop.create_future()
        self.send(*frames)
        try:
            await asyncio.wait([answer], timeout=timeout)
        finally:
            self._requests.pop(tag, None)
        if not answer.done():
            raise Timeout(f"{self.address} has not answered in time", in_doubt=True)
        outcome: Frames | Error = answer.result()
        if isinstance(outcome, Error):
            raise outcome
        return outcome

    def _ping(self) -> None:
        # Pings are counted, since a clock would blame the gateway for a pause of this process.
        if self._silent_pings * self.limits["ping_ms"] >= self.limits["timeout_ms"]:
            self.close(Unavailable(f"{self.address} has gone silent", in_doubt=True))
            return
        self._silent_pings += 1
        self.send(b"PING")
        self._pinger = self._loop.call_later(self.limits["ping_ms"] / 1000, self._ping)

    def _read(self) -> None:
        self._will_read = False
        while not self.error and (frames := _receive(self._socket)):
            self.heard, self._silent_pings = time.monotonic(), 0
            self._dispatch(frames)

    def _dispatch(self, frames: Frames) -> None:
        match frames:
            case [b"OK" | b"CLOSED", tag, *rest] if tag in self._requests:
                self._requests.pop(tag).set_result(rest)
            case [b"FAILED", tag, failure] if tag in self._requests:
                self._requests.pop(tag).set_result(from_gateway(json.loads(failure)))
            case [b"WELCOME", limits] if b"" in self._requests:
                self._requests.pop(b"").set_result([limits])
            case [b"ERROR", comment]:
                text = comment.decode(errors="replace")
                self.close(Unavailable(f"{self.address} may be too old for this library: {text}"))
            case [b"BYE"]:
                self.close(Unavailable(f"{self.address} is shutting down"))
            case _:
                self.on_message(frames)

    def _read_events(self) -> None:
        while not self.error and (frames := _receive(self._monitor)):
            self._read()  # The last answers decide what is in doubt.
            self._note(int(parse_monitor_message(frames)["event"]))

    def _note(self, event: int) -> None:
        if event in _HANDSHAKES:
            self._may_lack_keys = False
        elif event == zmq.EVENT_DISCONNECTED and self._may_lack_keys:
            self.close(Refused(f"{self.address} {_NO_KEYS}"))
        elif event in _REFUSALS:
            self.close(Refused(f"{self.address} {_REFUSALS[event]}", in_doubt=bool(self.limits)))
        else:
            hint = _HINT if event == zmq.EVENT_DISCONNECTED and not self.limits else ""
            self.close(Unavailable(f"{self.address} {_LOSSES[event]}{hint}", in_doubt=True))

    def close(self, error: Error) -> None:
        """Close the socket, and fail what waits on it."""
        if self.error:
            return
        self.error = error
        if self._pinger:
            self._pinger.cancel()
        self._loop.remove_reader(self._socket.fileno())
        self._loop.remove_reader(self._monitor.fileno())
        self._socket.disable_monitor()
        self._monitor.close()
        self._socket.close()
        while self._requests:
            self._requests.popitem()[1].set_result(type(error)(str(error), error.in_doubt))
        self.on_close(error)


def _receive(socket: "zmq.Socket[bytes]") -> Frames:
    """Return the next message, or no frames if none has arrived."""
    frames = []
    try:
        while True:
            frame = socket.recv(_NOW, copy=False)
            frames.append(frame.bytes)
            if not frame.more:
                return frames
    except zmq.Again:
        return frames
