"""Prints the key and payload of each message, from all of a queue's Exchanges."""

import argparse

import zmq

import roq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    parser.add_argument("prefix", nargs="?", default="")
    args = parser.parse_args()

    monitor = roq.queue_address(args.gcm, args.queue, "Monitor_host")
    notices = roq.connect(zmq.SUB, roq.above(monitor, 3))
    messages = notices.context.socket(zmq.SUB)
    messages.setsockopt(zmq.IPV6, notices.getsockopt(zmq.IPV6))
    messages.setsockopt(zmq.SUBSCRIBE, args.prefix.encode())
    attached: set[str] = set()

    def attach(exchanges: bytes) -> None:
        for back in set(exchanges.decode().split(",")) - attached - {""}:
            attached.add(back)
            messages.connect("tcp://" + back)

    attach(roq.ask(roq.above(monitor, 1), b"1,Hello"))
    poller = zmq.Poller()
    poller.register(notices, zmq.POLLIN)
    poller.register(messages, zmq.POLLIN)
    while True:
        ready = dict(poller.poll())
        if notices in ready:
            attach(notices.recv().removeprefix(b"1,"))
        if messages in ready:
            key, _publisher, payload, *_time = messages.recv_multipart()
            print(key.decode(errors="replace"), payload.decode(errors="replace"), flush=True)


if __name__ == "__main__":
    main()
