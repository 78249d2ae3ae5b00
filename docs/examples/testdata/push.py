"""Publishes each line of stdin. Arguments: HOST:PORT QUEUE/KEY"""

import sys

import zmq

import credentials

# PUSH blocks where PUB would drop, and leaving the block waits until all is sent.
with credentials.context() as context, context.socket(zmq.PUSH) as push:
    push.connect(f"tcp://{sys.argv[1]}")
    for line in sys.stdin.buffer:
        push.send_multipart([sys.argv[2].encode(), line.rstrip(b"\n")])
