"""Publishes one message to a secured cluster. Arguments: HOST:PORT CREDENTIALS QUEUE/KEY TEXT"""

import json
import sys
from pathlib import Path

import zmq
from zmq.utils.monitor import recv_monitor_message

address, path, topic, text = sys.argv[1:]
keys = json.loads(Path(path).read_text())

req = zmq.Context().socket(zmq.REQ)
req.curve_serverkey = keys["curve_server_key"].encode()  # the same on every host and port
req.curve_publickey = keys["curve_public_key"].encode()
req.curve_secretkey = keys["curve_secret_key"].encode()
req.linger, req.rcvtimeo = 0, 10_000
req.tcp_keepalive, req.tcp_keepalive_idle = 1, 10
req.tcp_keepalive_intvl, req.tcp_keepalive_cnt = 5, 24
handshakes = req.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_HANDSHAKE_FAILED_AUTH)
handshakes.linger, handshakes.rcvtimeo = 0, 10_000
req.connect(f"tcp://{address}")
try:
    if recv_monitor_message(handshakes)["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
        sys.exit(f"{address} has refused the key in {path}")
    req.send_multipart([topic.encode(), text.encode()])
    code, *comment = req.recv_multipart()
except zmq.Again:
    sys.exit(f"no answer from {address}: is roqd running, and is this its server key?")
if code != b"0":
    sys.exit(comment[0].decode())
print("confirmed")
