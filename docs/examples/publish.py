"""Publishes each line of standard input."""

import argparse
import sys
import time
import uuid

import zmq

import roq


def assigned_exchange(monitor: str, publisher: bytes) -> str:
    for _ in range(20):
        if front := roq.ask(roq.above(monitor, 1), b"2," + publisher):
            return front.decode()
        time.sleep(0.25)  # an empty reply means "ask again"
    sys.exit("the queue has no running Exchange")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    parser.add_argument("key")
    args = parser.parse_args()

    publisher = uuid.uuid4().hex.encode()
    monitor = roq.queue_address(args.gcm, args.queue, "Monitor_host")
    # A PUSH blocks when the queue slows it down, where a PUB would drop messages.
    socket = roq.connect(zmq.PUSH, assigned_exchange(monitor, publisher))
    for line in sys.stdin.buffer:
        socket.send_multipart([args.key.encode(), publisher, line.rstrip(b"\r\n")])

    socket.close(linger=-1)
    socket.context.term()  # waits until all is sent


if __name__ == "__main__":
    main()
