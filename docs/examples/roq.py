"""What the examples share: finding the ports of a GCM and of a queue."""

import sys
from typing import Any

import bson
import zmq

LOOKUP = 2000
DESCRIBE = 2100

Document = dict[str, Any]


def connect(kind: int, address: str) -> "zmq.Socket[bytes]":
    """Return a socket that is connecting to "host:port". A SUB takes every message."""
    socket: "zmq.Socket[bytes]" = zmq.Context.instance().socket(kind)
    socket.setsockopt(zmq.IPV6, address.startswith("["))
    socket.setsockopt(zmq.LINGER, 0)
    if kind == zmq.SUB:
        socket.setsockopt(zmq.SUBSCRIBE, b"")
    socket.connect("tcp://" + address)
    return socket


def ask(address: str, request: bytes) -> bytes:
    """Make one request. Each has its own socket, since a REQ that missed a reply is stuck."""
    with connect(zmq.REQ, address) as socket:
        socket.send(request)
        if not socket.poll(10_000):
            sys.exit(f"no answer from {address}: is roqd running?")
        return socket.recv()


def call(address: str, request: Document) -> Document:
    """Send a BSON command and return the reply, or exit with the cause of its failure."""
    reply: Document = bson.decode(ask(address, bson.encode(request)))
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
