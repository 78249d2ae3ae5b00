"""Finds a host that answers."""

import asyncio
import json
import logging
import os
import random
import re
import time
import weakref
from collections.abc import Sequence

import zmq

from ._errors import PASSING, Closed, Error, Malformed, Refused, Unavailable
from ._link import Link

log = logging.getLogger("roq")

_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?", re.ASCII)
_HANDSHAKE_TIMEOUT = 3.0
_OPTIONS: dict[int, int | bytes] = {
    zmq.LINGER: 0,
    # The protocol's windows bound both buffers.
    zmq.SNDHWM: 0,
    zmq.RCVHWM: 0,
    # A link is never used again. But with -1, libzmq would drop the last answers unread.
    zmq.RECONNECT_IVL: 3_600_000,
}


def _address(host: str) -> str:
    match = _ADDRESS.fullmatch(host.strip())
    if not match or not 0 < int(match[2] or 5200) < 65536:
        raise Malformed(f"{host!r} is not HOST or HOST:PORT")
    return f"{match[1]}:{match[2] or 5200}"


def _curve_options(path: str | os.PathLike[str]) -> dict[int, int | bytes]:
    try:
        with open(path, encoding="utf-8") as file:
            keys = json.load(file)
    except (OSError, ValueError) as error:
        raise Malformed(f"cannot read the credentials {path}: {error}") from None
    options: dict[int, int | bytes] = {}
    for option, name in ((zmq.CURVE_SERVERKEY, "curve_server_key"),
                         (zmq.CURVE_PUBLICKEY, "curve_public_key"),
                         (zmq.CURVE_SECRETKEY, "curve_secret_key")):
        key = keys.get(name) if isinstance(keys, dict) else None
        if not isinstance(key, str) or len(key) != 40:
            raise Malformed(f"{path} has no valid {name}: make a user with roqctl user add")
        options[option] = key.encode()
    return options


async def pause() -> None:
    """Wait before a retry, for a random time, so that clients do not all come back at once."""
    await asyncio.sleep(random.uniform(0.1, 0.4))


class Dialer:
    """Opens links. It keeps to one host until that fails."""

    def __init__(self, hosts: str | Sequence[str], credentials: str | os.PathLike[str] | None,
                 link_timeout: float) -> None:
        names = hosts.split(",") if isinstance(hosts, str) else hosts
        self._addresses = [_address(name) for name in names]
        if not self._addresses:
            raise Malformed("the list of hosts is empty")
        if not 1 <= link_timeout <= 600:
            raise Malformed("link_timeout goes from 1 to 600 seconds")
        path = os.environ.get("ROQ_CREDENTIALS") if credentials is None else credentials
        options = _OPTIONS | (_curve_options(path) if path else {})
        self._link_timeout = link_timeout
        self._links: weakref.WeakSet[Link] = weakref.WeakSet()
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        for option, value in options.items():
            self._context.setsockopt(option, value)

    async def dial(self) -> Link:
        """Try each host once."""
        errors: list[Error] = []
        for address in list(self._addresses):
            if self._context.closed:
                raise Closed("the client is closed")
            try:
                return await self._open(address)
            except (Refused, *PASSING) as error:
                errors.append(error)
        kind = Refused if any(isinstance(error, Refused) for error in errors) else Unavailable
        raise kind("cannot connect: " + "; ".join(map(str, errors)))

    async def _open(self, address: str) -> Link:
        try:
            link = Link(self._context, address, self._link_timeout)
        except zmq.ZMQError as error:
            raise Unavailable(f"cannot open a socket: {error}") from None
        self._links.add(link)
        try:
            await link.open(min(self._link_timeout, _HANDSHAKE_TIMEOUT))
        except BaseException:
            self.drop(link, Unavailable(f"{address} has not welcomed this client"))
            raise
        return link

    def drop(self, link: Link, error: Error) -> None:
        """Close a link that has failed, and try its host last from now on."""
        self._addresses.sort(key=lambda address: address == link.address)
        link.close(error)

    def close(self) -> None:
        """Close every link."""
        for link in list(self._links):
            link.close(Closed("the client is closed", in_doubt=True))
        self._context.destroy()


async def retry(error: Error, deadline: float) -> None:
    """Pause if the failure may pass before the deadline, and otherwise raise it."""
    if not isinstance(error, PASSING) or time.monotonic() >= deadline:
        raise error
    log.debug("trying again: %s", error)
    await pause()
