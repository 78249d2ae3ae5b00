"""Uses a queue through every port for stock sockets, with CURVE unless CREDENTIALS is empty.

Arguments: CREDENTIALS LOOKUP GATEWAY QUEUE KEY GATEWAY_PAYLOAD PLAIN_PAYLOAD
"""

import json
import sys
from pathlib import Path
from typing import Any

import bson
import zmq

credentials, lookup, gateway, queue, key, gateway_payload, plain_payload = sys.argv[1:]
context = zmq.Context()
context.setsockopt(zmq.LINGER, 0)
context.setsockopt(zmq.RCVTIMEO, 30_000)


def connect(kind: int, address: str, topic: str = "") -> "zmq.Socket[bytes]":
    socket: "zmq.Socket[bytes]" = context.socket(kind)
    if credentials:
        keys = json.loads(Path(credentials).read_text())
        socket.setsockopt_string(zmq.CURVE_SERVERKEY, keys["curve_server_key"])
        socket.setsockopt_string(zmq.CURVE_PUBLICKEY, keys["curve_public_key"])
        socket.setsockopt_string(zmq.CURVE_SECRETKEY, keys["curve_secret_key"])
    if kind == zmq.SUB:
        socket.setsockopt_string(zmq.SUBSCRIBE, topic)
    socket.connect("tcp://" + address)
    return socket


def ask(address: str, request: bytes) -> bytes:
    with connect(zmq.REQ, address) as socket:
        socket.send(request)
        return socket.recv()


def call(address: str, **request: Any) -> Any:
    reply = bson.decode(ask(address, bson.encode(request)))
    assert reply["RESULT"] == 0, reply
    return reply


def assignment(monitor: str, request: bytes) -> str:
    while not (address := ask(monitor, request)):
        pass  # an empty reply means "ask again"
    return address.decode()


def round_trip(front: str, back: str, topic: str, payload: str) -> None:
    """Repeat a message until it arrives, since a SUB cannot tell when it is subscribed."""
    with connect(zmq.PUSH, front) as push, connect(zmq.SUB, back, topic) as sub:
        while not (sub.poll(20) and payload.encode() in sub.recv_multipart()):
            push.send_multipart([topic.encode(), payload.encode()])


def await_name(address: str, topic: str = "") -> None:
    with connect(zmq.SUB, address, topic) as sub:
        while queue.encode() not in b"".join(sub.recv_multipart()):
            pass


ports = call(lookup, CMD=2100)
call(f"127.0.0.1:{ports['AdminPort']}", CMD=2101, QName=queue)
await_name(f"127.0.0.1:{ports['TopologyPort']}")

kpi_port = int(call(lookup, CMD=2000, QName=queue)["Monitor_host"].rpartition(":")[2])
monitor = f"127.0.0.1:{kpi_port + 1}"
round_trip(assignment(monitor, b"2,stock"), assignment(monitor, b"1,Hello"), key, plain_payload)
round_trip(gateway, gateway, f"{queue}/{key}", gateway_payload)
await_name(f"127.0.0.1:{kpi_port}")
await_name(gateway, f"$kpi/{queue}")
