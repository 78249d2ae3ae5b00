"""Sends messages of many sizes to itself, on sockets that live by heartbeats.

Arguments: FRONT BACK KEY [PUBLISHER]
"""

import random
import sys

import zmq

import common

HEARTBEAT_TIMEOUT = 3000  # milliseconds
# A header changes its form at 256 bytes, which a box reaches with 33 bytes less.
SIZES = [0, 1, 222, 223, 255, 256, 65536, 1 << 20, 4 << 20, 2]

front, back, *envelope = sys.argv[1:]
frames = [text.encode() for text in envelope]
push, sub = common.CONTEXT.socket(zmq.PUSH), common.CONTEXT.socket(zmq.SUB)
losses = []
for socket, address in (push, front), (sub, back):
    socket.linger, socket.heartbeat_ivl, socket.heartbeat_timeout = 0, 50, HEARTBEAT_TIMEOUT
    losses.append(socket.get_monitor_socket(zmq.EVENT_DISCONNECTED))
    socket.connect("tcp://" + address)
sub.subscribe(frames[0])

while not sub.poll(50):
    push.send_multipart([*frames, b"probe"])
if zmq.select(losses, [], [], 1.5 * HEARTBEAT_TIMEOUT / 1000)[0]:
    sys.exit("an idle connection was lost")

payloads = [random.Random(size).randbytes(size) for size in SIZES]
for payload in payloads:
    push.send_multipart([*frames, payload])
for payload in payloads:
    while (received := sub.recv_multipart()[len(frames)]) == b"probe":
        pass
    if received != payload:
        sys.exit(f"sent {len(payload)} bytes, and received {len(received)} others")
if zmq.select(losses, [], [], 0)[0]:
    sys.exit("a busy connection was lost")
print(len(payloads), "intact")
