"""Sends its arguments to q/k over one connection, and prints what becomes of that connection."""

import sys

import zmq
from zmq.utils.monitor import recv_monitor_message

import common

push = common.CONTEXT.socket(zmq.PUSH)
push.linger, push.reconnect_ivl = 0, 3_600_000
events = push.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
push.connect("tcp://" + sys.argv[1])
try:
    for text in sys.argv[2:]:
        push.send_multipart([b"q/k", text.encode()], zmq.DONTWAIT)
except zmq.Again:
    pass  # refused already, as the events will show
while recv_monitor_message(events)["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
    print("admitted", flush=True)
print("closed")
