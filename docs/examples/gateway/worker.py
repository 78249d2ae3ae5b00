"""Squares the number in each job. Arguments: HOST:PORT QUEUE/GROUP"""

import sys

import zmq

import credentials

dealer = credentials.context().socket(zmq.DEALER)
# A new connection is not a worker yet, so WORK is sent on each.
connections = dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
dealer.connect(f"tcp://{sys.argv[1]}")
while True:
    readable, _, _ = zmq.select([connections, dealer], [], [])
    if connections in readable:
        connections.recv_multipart()
        dealer.send_multipart([b"WORK", sys.argv[2].encode()])
        continue
    match dealer.recv_multipart():
        case [b"JOB", job, _topic, payload, _attempt]:
            try:
                dealer.send_multipart([b"ACK", job, b"%d" % (int(payload) ** 2)])
            except ValueError:
                dealer.send_multipart([b"NACK", job, b"not a whole number"])
        case [b"ERROR", comment]:
            sys.exit(comment.decode())
