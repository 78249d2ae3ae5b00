"""Ends blocks and workers as a Python program may. Argument: HOST:PORT"""

import asyncio
import os
import signal
import sys
import time

import roq

gateway = sys.argv[1]


def first() -> bytes:
    """Read a message, and leave the subscription's block in good order."""
    with roq.connect(gateway) as client, client.subscribe("q", name="n", start="start") as sub:
        return next(sub).payload


def leave_open() -> bytes:
    """Read a message, and leave only the client's block, as after an error that was caught."""
    with roq.connect(gateway) as client:
        return next(client.subscribe("q", name="n", start="start")).payload


async def leave_open_in_a_task() -> bytes:
    async with roq.aio.connect(gateway) as client:
        return (await anext(await client.subscribe("q", name="n", start="start"))).payload


def interrupt(job: roq.Job) -> None:
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(0.3)
    print("finished", job.payload)


async def cancel_a_worker() -> None:
    async def handle(job: roq.Job) -> None:
        working.cancel()
        await asyncio.sleep(0.3)
        print("finished", job.payload)

    async with roq.aio.connect(gateway) as client:
        working = asyncio.create_task(client.work("q", "g", handle))
        await asyncio.wait([working])
        print("cancelled", working.cancelled())


c = roq.connect(gateway)
c.create_queue("q", replicas=1)
c.create_group("q", "g")
for payload in "abc":
    c.publish("q", "k", payload)

try:
    with c.subscribe("q", name="n", start="start") as sub:
        raise ValueError(next(sub))
except ValueError:
    print(leave_open(), asyncio.run(leave_open_in_a_task()), first(), first())

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    c.work("q", "g", interrupt)
except KeyboardInterrupt:
    print("interrupted")
asyncio.run(cancel_a_worker())
c.publisher("q").send("k", "never flushed")
