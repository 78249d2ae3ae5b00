"""What the examples share: finding the ports of a GCM and of a queue, and following a Monitor."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import bson
import zmq

import credentials

LOOKUP = 2000
DESCRIBE = 2100
LOOKUP_PERIOD = 0.5  # seconds
CONTEXT = credentials.context()

Document = dict[str, Any]


def connect(kind: int, address: str) -> "zmq.Socket[bytes]":
    """Return a socket that is connecting to "host:port". A SUB takes every message."""
    socket: "zmq.Socket[bytes]" = CONTEXT.socket(kind)
    socket.setsockopt(zmq.IPV6, address.startswith("["))
    socket.setsockopt(zmq.LINGER, 0)
    if kind == zmq.SUB:
        socket.setsockopt(zmq.SUBSCRIBE, b"")
    socket.connect("tcp://" + address)
    return socket


def ask(address: str, request: bytes, seconds: float) -> bytes:
    """Return the reply to one request, or nothing if it takes too long."""
    with connect(zmq.REQ, address) as socket:  # a new one, since a REQ that missed a reply is stuck
        socket.send(request)
        return socket.recv() if socket.poll(int(seconds * 1000)) else b""


def call(address: str, request: Document) -> Document:
    """Send a BSON command and return the reply, or exit with the cause of its failure."""
    answer = ask(address, bson.encode(request), seconds=10)
    if not answer:
        sys.exit(f"no answer from {address}: is roqd running?")
    reply: Document = bson.decode(answer)
    if reply["RESULT"] != 0:
        sys.exit(reply["COMMENT"])
    return reply


def lookup_address(gcm: str) -> str:
    """Turn HOST or HOST:PORT into the address of the lookup port."""
    return gcm if ":" in gcm.rpartition("]")[2] else gcm + ":5000"


def gcm_address(gcm: str, field: str) -> str:
    """Return the address of the GCM's "AdminPort" or "TopologyPort"."""
    lookup = lookup_address(gcm)
    return f"{lookup.rpartition(':')[0]}:{call(lookup, {'CMD': DESCRIBE})[field]}"


def queue_address(gcm: str, queue: str, field: str) -> str:
    """Return the address of a queue's "Monitor_host" or "Stat_Monitor_host"."""
    reply = call(lookup_address(gcm), {"CMD": LOOKUP, "QName": queue})
    return str(reply[field]).removeprefix("tcp://")


def above(address: str, distance: int) -> str:
    """Return the address whose port is higher by distance."""
    host, _, port = address.rpartition(":")
    return f"{host}:{int(port) + distance}"


class Monitor:
    """A queue's Monitor, followed from host to host.

    A host that freezes closes no connection, so the queue is looked up again and again. Nothing
    waits for those replies: messages flow while the GCM is down.
    """

    def __init__(self, gcm: str, queue: str, notice_port: int) -> None:
        self.address = queue_address(gcm, queue, "Monitor_host")
        self._notice_port = notice_port
        self._notices = connect(zmq.SUB, above(self.address, notice_port))
        self._request = bson.encode({"CMD": LOOKUP, "QName": queue})
        self._lookups = connect(zmq.DEALER, lookup_address(gcm))
        self._next_lookup = 0.0

    def ask(self, request: bytes) -> str:
        """Return the Monitor's reply. An empty one means "ask again"."""
        return ask(above(self.address, 1), request, seconds=3).decode()

    def wait(self, source: "zmq.Socket[bytes] | int", event: int) -> bool:
        """Report whether a socket or file is ready. Return early at a notice or a lookup reply."""
        watched = [(source, event), (self._notices, zmq.POLLIN), (self._lookups, zmq.POLLIN)]
        poller = zmq.Poller()
        for item, flags in watched:
            poller.register(item, flags)
        return source in dict(poller.poll(int(LOOKUP_PERIOD * 1000)))

    def notices(self) -> Iterator[list[str]]:
        """Yield the fields of each notice that has arrived."""
        while self._notices.poll(0):
            yield self._notices.recv().decode().split(",")

    def moved(self) -> bool:
        """Report whether the Monitor has a new address, and follow it there. Call this often."""
        if time.monotonic() >= self._next_lookup and self._lookups.poll(0, zmq.POLLOUT):
            self._lookups.send_multipart([b"", self._request])
            self._next_lookup = time.monotonic() + LOOKUP_PERIOD
        address = self.address
        while self._lookups.poll(0):
            reply = bson.decode(self._lookups.recv_multipart()[-1])
            address = reply.get("Monitor_host", address).removeprefix("tcp://")
        if address == self.address:
            return False
        self._notices.close()
        self.address, self._notices = address, connect(zmq.SUB, above(address, self._notice_port))
        return True
