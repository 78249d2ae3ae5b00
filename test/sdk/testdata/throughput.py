"""Compares pipelined publishing with a bare DEALER that sends PUB and reads the confirms.

Arguments: HOST:PORT QUEUE [MESSAGES]
"""

import statistics
import sys
import time

import zmq

import roq

gateway, queue = sys.argv[1:3]
messages = int(sys.argv[3]) if len(sys.argv) > 3 else 50_000
PAYLOAD, WINDOW, ROUNDS = b"x" * 100, 4096, 5


def bare() -> None:
    topic, confirmed = f"{queue}/k".encode(), 0
    for sent in range(1, messages + 1):
        dealer.send_multipart([b"PUB", b"t", topic, PAYLOAD])
        if sent - confirmed == WINDOW or sent == messages:
            while sent - confirmed > (0 if sent == messages else WINDOW // 2):
                if dealer.recv_multipart()[0] != b"OK":
                    sys.exit("a message has failed")
                confirmed += 1


def library() -> None:
    with client.publisher(queue) as publisher:
        for _ in range(messages):
            publisher.send("k", PAYLOAD)


with roq.connect(gateway) as client, zmq.Context().socket(zmq.DEALER) as dealer:
    dealer.hwm = 0
    dealer.connect(f"tcp://{gateway}")
    rates: dict[object, list[float]] = {bare: [], library: []}
    for run in (bare, library) * ROUNDS:  # They take turns, so that other load meets both.
        began = time.perf_counter()
        run()
        rates[run].append(messages / (time.perf_counter() - began))
    theirs, ours = statistics.median(rates[bare]), statistics.median(rates[library])
    print(f"bare pyzmq {theirs:,.0f}/s, roq {ours:,.0f}/s, ratio {ours / theirs:.2f}")
