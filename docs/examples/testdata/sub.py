"""Prints the messages whose key has a prefix. Arguments: HOST:PORT QUEUE/[PREFIX]"""

import sys

import zmq

import credentials

sub = credentials.context().socket(zmq.SUB)
sub.connect(f"tcp://{sys.argv[1]}")
sub.subscribe(sys.argv[2])
while True:
    topic, payload = sub.recv_multipart()
    print(topic.decode(errors="replace"), payload.decode(errors="replace"), flush=True)
