"""Pushes numbered messages once, and leaves all reconnecting to libzmq."""

import sys

import zmq

socket = zmq.Context().socket(zmq.PUSH)
socket.connect("tcp://" + sys.argv[1])
for number in range(int(sys.argv[2])):
    socket.send_multipart([b"key", b"pusher", b"%d" % number])
socket.close(linger=-1)
socket.context.term()
