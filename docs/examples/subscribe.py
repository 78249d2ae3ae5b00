"""Prints the key and payload of each message, from all of a queue's Exchanges."""

import argparse

import zmq

import common


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    parser.add_argument("prefix", nargs="?", default="")
    args = parser.parse_args()

    monitor = common.Monitor(args.gcm, args.queue, notice_port=3)
    messages: "zmq.Socket[bytes]" = common.CONTEXT.socket(zmq.SUB)
    messages.setsockopt(zmq.IPV6, monitor.address.startswith("["))
    messages.setsockopt(zmq.SUBSCRIBE, args.prefix.encode())
    attached: set[str] = set()

    def attach(backs: list[str]) -> None:
        for back in set(backs) - attached - {""}:
            attached.add(back)
            messages.connect("tcp://" + back)

    attach(monitor.ask(b"1,Hello").split(","))
    while True:
        if monitor.moved():
            attach(monitor.ask(b"1,Hello").split(","))
        for _code, *backs in monitor.notices():  # repeated, so a missed one does no harm
            attach(backs)
        if monitor.wait(messages, zmq.POLLIN):
            key, _publisher, payload, *_time = messages.recv_multipart()
            print(key.decode(errors="replace"), payload.decode(errors="replace"), flush=True)


if __name__ == "__main__":
    main()
