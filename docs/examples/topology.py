"""Prints a cluster's hosts and queues, now and on each change."""

import argparse

import bson
import zmq

import common


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gcm", help="HOST or HOST:PORT")
    args = parser.parse_args()

    socket = common.connect(zmq.SUB, common.gcm_address(args.gcm, "TopologyPort"))
    while True:
        _, queues, hosts = map(bson.decode, socket.recv_multipart())
        print("hosts:", *hosts["Hosts"])
        for queue in queues["Queues"]:
            state = "running" if queue["State"] else "stopped"
            print(f"queue {queue['Name']}: {state} on {queue['Host']}")
        print(flush=True)


if __name__ == "__main__":
    main()
