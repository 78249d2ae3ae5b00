"""Publishes one message to a secured cluster. Arguments: HOST:PORT CREDENTIALS QUEUE/KEY TEXT"""

import json
import sys
from pathlib import Path

import zmq

address, path, topic, text = sys.argv[1:]
keys = json.loads(Path(path).read_text())

req = zmq.Context().socket(zmq.REQ)
req.curve_serverkey = keys["curve_server_key"].encode()  # the same on every host and port
req.curve_publickey = keys["curve_public_key"].encode()
req.curve_secretkey = keys["curve_secret_key"].encode()
req.linger, req.rcvtimeo = 0, 10_000
req.connect(f"tcp://{address}")
try:
    req.send_multipart([topic.encode(), text.encode()])
    code, *comment = req.recv_multipart()
except zmq.Again:  # a socket does not say that its key was refused
    sys.exit(f"no answer from {address}: is roqd running, and does it know this key?")
if code != b"0":
    sys.exit(comment[0].decode())
print("confirmed")
