"""Sends a job, and prints its result. Arguments: HOST:PORT QUEUE/KEY PAYLOAD [GROUP]"""

import sys

import zmq

import credentials

gateway, topic, payload, *group = sys.argv[1:]
dealer = credentials.context().socket(zmq.DEALER)
dealer.linger = 0
dealer.connect(f"tcp://{gateway}")
# The tag, "1", comes back in the answer, so a socket can have many calls waiting.
frames = ["CALL", "1", topic, payload, "timeout=10000", *(f"group={name}" for name in group)]
dealer.send_multipart([frame.encode() for frame in frames])
if not dealer.poll(15_000):  # A call that is lost with its connection gets no answer.
    sys.exit("the gateway did not answer")
match dealer.recv_multipart():
    case [b"RESULT", _tag, result]:
        sys.stdout.buffer.write(result + b"\n")
    case [b"NORESULT", _tag, reason, comment]:
        sys.exit(f"{reason.decode()}: {comment.decode(errors='replace')}")
    case [b"ERROR", comment]:
        sys.exit(comment.decode())
