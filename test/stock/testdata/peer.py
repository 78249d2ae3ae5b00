"""Plays one libzmq socket. Arguments: ROLE HOST:PORT [NAME=VALUE]...

A name in capitals is a socket option. The others are the parameters of the role's function.
"""

import itertools
import json
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import zmq

CONTEXT = zmq.Context()
ROLE, ADDRESS, *SETTINGS = sys.argv[1:]
ARGUMENTS = dict(setting.split("=", 1) for setting in SETTINGS)
OPTIONS = {name: int(ARGUMENTS.pop(name)) for name in list(ARGUMENTS) if name.isupper()}
CREDENTIALS = ARGUMENTS.pop("credentials", "")


def say(*words: object) -> None:
    os.write(1, (" ".join(map(str, words)) + "\n").encode())


def report_losses(events: "zmq.Socket[bytes]") -> None:
    with events:
        try:
            while events.recv_multipart():
                say("disconnected")
        except zmq.ContextTerminated:
            pass


def connect(kind: int) -> "zmq.Socket[bytes]":
    socket: "zmq.Socket[bytes]" = CONTEXT.socket(kind)
    for name, value in OPTIONS.items():
        socket.setsockopt(getattr(zmq, name), value)
    if CREDENTIALS:
        keys = json.loads(Path(CREDENTIALS).read_text())
        socket.curve_serverkey = keys["curve_server_key"].encode()
        socket.curve_publickey = keys["curve_public_key"].encode()
        socket.curve_secretkey = keys["curve_secret_key"].encode()
    events = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    threading.Thread(target=report_losses, args=[events], daemon=True).start()
    socket.connect("tcp://" + ADDRESS)
    return socket


def push(topic: str, count: str = "", size: str = "0", rate: str = "", then: str = "stay") -> None:
    """Send numbered messages: count of them, or else until standard input ends."""
    socket, key, width = connect(zmq.PUSH), topic.encode(), int(size)
    send, more = socket.send, int(zmq.SNDMORE)
    socket.sndtimeo, blocked = 1000, False
    for number in itertools.count():
        if str(number) == count or not count and number % 100 == 0 and has_input():
            break
        while True:
            try:
                send(key, more)
                break
            except zmq.Again:
                if not blocked:
                    say("blocked")
                blocked = True
        send((b"%d" % number).ljust(width))
        if rate:
            time.sleep(1 / float(rate))
    say("sent", number)
    if then == "stay":
        threading.Event().wait()
    socket.close(linger=-1)
    CONTEXT.term()


def has_input() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def read(topic: str, count: str, rate: str = "0", slow: str = "0", start: str = "") -> None:
    """Take numbered messages in order: for the first slow seconds at a rate, which may be 0."""
    socket = connect(zmq.DEALER if start else zmq.SUB)
    if start:
        socket.send_multipart([b"REPLAY", topic.encode(), start.encode()])
        assert socket.recv() == b"READY"
    else:
        socket.subscribe(topic)
    socket.poll()
    began = time.monotonic()
    socket.rcvtimeo = 20_000
    for number in range(int(count)):
        due = min(number / float(rate), float(slow)) if float(rate) else float(slow)
        if (early := began + due - time.monotonic()) > 0:
            time.sleep(early)
        try:
            payload = socket.recv_multipart()[-2 if start else -1]
        except zmq.Again:
            sys.exit(f"nothing came after {number} messages")
        if payload != (b"%d" % number).ljust(len(payload)):
            sys.exit(f"message {int(payload)} came in place of {number}")
    say("received", count)


def listen(steps: str) -> None:
    """Subscribe to each +PREFIX and cancel each -PREFIX. Then print the keys that arrive."""
    socket = connect(zmq.XSUB)  # A SUB would hide what it should not have been sent.
    for step in steps.split(","):
        if step == "wait":  # Only a connection that is up carries each later step by itself.
            say(socket.recv_multipart()[0].decode())
            continue
        socket.send(bytes([step[0] == "+"]) + step[1:].encode())
    while True:
        say(socket.recv_multipart()[0].decode())


def ask(requests: str, kind: str = "REQ") -> None:
    """Print the first frame of each reply. Requests are parted by ";", and frames by "|"."""
    socket = connect(getattr(zmq, kind))
    for request in requests.split(";"):
        socket.send_multipart([frame.encode() for frame in request.split("|")])
        say(socket.recv_multipart()[0].decode())


def command(documents: str) -> None:
    """Send commands that are given in hexadecimal, and print their strictly decoded replies."""
    import bson  # The other roles start a third sooner without it.

    socket = connect(zmq.REQ)
    for document in documents.split(";"):
        socket.send(bytes.fromhex(document))
        say(ascii(bson.decode(socket.recv())))


ROLES: list[Callable[..., None]] = [push, read, listen, ask, command]
{role.__name__: role for role in ROLES}[ROLE](**ARGUMENTS)
os._exit(0)  # The thread that reports losses still has its socket.
