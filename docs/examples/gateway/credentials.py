"""Gives sockets the CURVE keys of the file that ROQ_CREDENTIALS names, if it names one."""

import json
import os
from pathlib import Path

import zmq


def context() -> "zmq.Context[zmq.Socket[bytes]]":
    """Return a new context. Its sockets inherit the keys."""
    context = zmq.Context()
    if path := os.environ.get("ROQ_CREDENTIALS"):
        keys = json.loads(Path(path).read_text())
        if "curve_secret_key" not in keys:
            raise SystemExit(f"{path} has no curve_secret_key: make a user with roqctl user add")
        context.setsockopt(zmq.CURVE_SERVERKEY, keys["curve_server_key"].encode())
        context.setsockopt(zmq.CURVE_PUBLICKEY, keys["curve_public_key"].encode())
        context.setsockopt(zmq.CURVE_SECRETKEY, keys["curve_secret_key"].encode())
    return context
