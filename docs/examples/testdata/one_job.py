"""Takes one job on each of N sockets. Arguments: HOST:PORT QUEUE/GROUP N close|max-jobs|stop

It prints each job's payload and attempt, and fails if no job comes.
"""

import sys

import zmq

gateway, group, count, style = sys.argv[1:]
for _ in range(int(count)):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = 20_000
        dealer.connect(f"tcp://{gateway}")
        options = [b"max-jobs=1"] if style == "max-jobs" else []
        dealer.send_multipart([b"WORK", group.encode(), *options])
        while (frames := dealer.recv_multipart())[0] != b"JOB":
            assert frames[0] in (b"READY", b"VALUES"), frames
        print(frames[3].decode(), frames[4].decode(), flush=True)
        if style == "stop":
            dealer.send(b"STOP")
        dealer.send_multipart([b"ACK", frames[1]])
        if style != "close":
            assert (frames := dealer.recv_multipart()) == [b"STOPPED"], frames
