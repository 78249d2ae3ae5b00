"""Squares the number in each job. Arguments: HOST:PORT QUEUE/GROUP [SECONDS]"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import zmq

import credentials


def handle(payload: bytes) -> bytes:
    time.sleep(float(sys.argv[3]) if len(sys.argv) > 3 else 0)  # This stands for slow work.
    return b"%d" % (int(payload) ** 2)


def run(job: bytes, payload: bytes) -> list[bytes]:
    """Return the job's answer. A thread handles the job, while this one extends it."""
    running = threads.submit(handle, payload)
    while wait([running], timeout=0.25).not_done:  # That must be well within the ack timeout.
        dealer.send_multipart([b"EXTEND", job])
    try:
        return [b"ACK", job, running.result()]
    except ValueError:
        return [b"REJECT", job, b"not a whole number"]  # No further attempt could succeed.
    except Exception as error:
        return [b"NACK", job, repr(error).encode()]


threads = ThreadPoolExecutor(1)
dealer = credentials.context().socket(zmq.DEALER)
# A new connection is not a worker yet, so WORK is sent on each.
connections = dealer.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
dealer.connect(f"tcp://{sys.argv[1]}")
while True:
    readable, _, _ = zmq.select([connections, dealer], [], [])
    if connections in readable:
        while connections.poll(0):  # It may have reconnected many times during one job.
            connections.recv_multipart()
        dealer.send_multipart([b"WORK", sys.argv[2].encode()])
        continue
    match dealer.recv_multipart():
        case [b"JOB", job, _topic, payload, _attempt]:
            dealer.send_multipart(run(job, payload))
        case [b"ERROR", comment] if comment.startswith(b"this connection has no job"):
            print(comment.decode(), file=sys.stderr)  # The answer was late, and the work goes on.
        case [b"ERROR", comment]:
            sys.exit(comment.decode())
