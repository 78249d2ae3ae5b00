"""Gives sockets keep-alives, and the CURVE keys of the file that ROQ_CREDENTIALS may name."""

import json
import os
from pathlib import Path

import zmq


def context() -> "zmq.Context[zmq.Socket[bytes]]":
    """Return a new context. Its sockets inherit these options."""
    context = zmq.Context()
    # Without keep-alives, a socket that only listens never learns that its connection is gone.
    context.setsockopt(zmq.TCP_KEEPALIVE, 1)
    context.setsockopt(zmq.TCP_KEEPALIVE_IDLE, 10)
    context.setsockopt(zmq.TCP_KEEPALIVE_INTVL, 5)
    context.setsockopt(zmq.TCP_KEEPALIVE_CNT, 24)
    if path := os.environ.get("ROQ_CREDENTIALS"):
        keys = json.loads(Path(path).read_text())
        if "curve_secret_key" not in keys:
            raise SystemExit(f"{path} has no curve_secret_key: make a user with roqctl user add")
        context.setsockopt(zmq.CURVE_SERVERKEY, keys["curve_server_key"].encode())
        context.setsockopt(zmq.CURVE_PUBLICKEY, keys["curve_public_key"].encode())
        context.setsockopt(zmq.CURVE_SECRETKEY, keys["curve_secret_key"].encode())
    return context
