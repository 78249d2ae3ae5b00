"""Publishes each line of standard input, wherever the Monitor says."""

import argparse
import os
import sys
import time
import uuid
from collections.abc import Iterator

import zmq

import common
import credentials

TIMEOUT = 30  # seconds


class Link:
    """A connection to one Exchange."""

    def __init__(self, front: str) -> None:
        self.front = front
        # Ending a context is the only way to wait until a socket has sent everything. A PUSH blocks
        # when the queue slows it down, where a PUB would drop messages.
        self.socket: "zmq.Socket[bytes]" = credentials.context().socket(zmq.PUSH)
        self.socket.setsockopt(zmq.IPV6, front.startswith("["))
        self.socket.connect("tcp://" + front)

    def close(self, seconds: int) -> bool:
        """Report whether all that was buffered could be sent in that time."""
        deadline = time.monotonic() + seconds
        self.socket.close(linger=seconds * 1000 + 10)
        self.socket.context.term()
        return time.monotonic() < deadline


class Publisher:
    def __init__(self, gcm: str, queue: str) -> None:
        self.id = uuid.uuid4().hex
        self.monitor = common.Monitor(gcm, queue, notice_port=2)
        self.link = Link(self.assignment("2"))

    def assignment(self, code: str) -> str:
        """Ask for an Exchange: with code 2 at first, and with 3 after a loss."""
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            if front := self.monitor.ask(f"{code},{self.id}".encode()):
                return front
            time.sleep(0.25)
            self.monitor.moved()
        sys.exit("the queue has no running Exchange")

    def leave(self, seconds: int) -> bool:
        """Send what is buffered, say goodbye to the Exchange, and report whether all was sent."""
        sent = self.link.close(seconds)
        if sent:
            common.ask(common.above(self.link.front, 3), f"7,{self.id}".encode(), seconds=1)
        else:
            print(f"{self.link.front} did not take the last messages", file=sys.stderr)
        return sent

    def move(self, front: str, seconds: int) -> None:
        if front != self.link.front:
            self.leave(seconds)
            self.link = Link(front)

    def follow_monitor(self) -> None:
        if self.monitor.moved():  # our Exchange may have gone with it, so do not wait long for that
            self.move(self.assignment("3"), seconds=1)
        for notice in self.monitor.notices():
            match notice:
                case ["1", self.id, front]:
                    self.move(front, TIMEOUT)
                case ["2", self.link.front]:
                    print(f"{self.link.front} is lost, and messages may be too", file=sys.stderr)
                    self.link.close(0)
                    self.link = Link(self.assignment("3"))

    def publish(self, key: bytes, payload: bytes) -> None:
        self.follow_monitor()
        while not self.monitor.wait(self.link.socket, zmq.POLLOUT):
            self.follow_monitor()
        self.link.socket.send_multipart([key, self.id.encode(), payload])

    def lines(self, file: int) -> Iterator[bytes]:
        """Yield the lines of a file, and follow the Monitor while there are none."""
        rest = b""
        while True:
            while not self.monitor.wait(file, zmq.POLLIN):
                self.follow_monitor()
            if not (chunk := os.read(file, 65536)):
                break
            *complete, rest = (rest + chunk).split(b"\n")
            yield from complete
        if rest:
            yield rest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    parser.add_argument("key")
    args = parser.parse_args()

    publisher = Publisher(args.gcm, args.queue)
    for line in publisher.lines(sys.stdin.fileno()):
        publisher.publish(args.key.encode(), line.removesuffix(b"\r"))
    if not publisher.leave(TIMEOUT):
        sys.exit(1)


if __name__ == "__main__":
    main()
