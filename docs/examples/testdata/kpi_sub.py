"""Prints each of a queue's KPI messages as a line of JSON. Arguments: HOST:PORT QUEUE"""

import json
import sys

import bson
import zmq

import credentials

sub = credentials.context().socket(zmq.SUB)
sub.connect(f"tcp://{sys.argv[1]}")
sub.subscribe(f"$kpi/{sys.argv[2]}")
while True:
    _topic, *frames = sub.recv_multipart()
    fields = {name: value for frame in frames for name, value in bson.decode(frame).items()}
    print(json.dumps(fields), flush=True)
