"""Repeats a request on one REQ socket while the reply is "too busy", and prints each outcome."""

import sys
import time

import bson
import zmq

socket = zmq.Context().socket(zmq.REQ)
socket.connect("tcp://" + sys.argv[1])
while True:
    socket.send(bson.encode({"CMD": 2100}))
    reply = bson.decode(socket.recv())
    print(reply["RESULT"], reply.get("REASON", "in"), flush=True)
    if reply.get("REASON") != "busy":
        break
    time.sleep(1)
