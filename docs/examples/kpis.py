"""Prints a queue's KPIs: the latest at once, then those of each --stat-period."""

import argparse

import bson
import zmq

import common

EXCHANGE, QUEUE, SUBSCRIBER = 20, 23, 31

LINES = {
    EXCHANGE: "{X_ID}: {Processed} messages, {TotalProcessed} in all, load {CPU}, {MEMORY} MiB",
    QUEUE: "queue {QName}: {XChanges} Exchanges, {Producers} producers, {Throughput} bytes",
    SUBSCRIBER: "subscriber {SubsriberID}: {Received} messages, mean latency {MeanLat} ms",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    parser.add_argument("queue")
    args = parser.parse_args()

    address = common.queue_address(args.gcm, args.queue, "Stat_Monitor_host")
    socket = common.connect(zmq.SUB, address)
    while True:
        frames = [bson.decode(frame) for frame in socket.recv_multipart()]
        fields = {name: value for frame in frames for name, value in frame.items()}
        if line := LINES.get(frames[0]["CMD"]):
            print(line.format_map(fields), flush=True)


if __name__ == "__main__":
    main()
