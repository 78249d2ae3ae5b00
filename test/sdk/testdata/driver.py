"""Calls the Python library for the scenarios. The argument is blocking or asyncio.

Each line of stdin is a call, and gets a line with its outcome. Calls may overlap.
"""

import asyncio
import datetime
import functools
import inspect
import json
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import roq

BLOCKING = sys.argv[1] == "blocking"
library: Any = roq if BLOCKING else roq.aio
objects: list[Any] = [library]
stops: dict[str, Any] = {}


def plain(value: Any) -> Any:
    if isinstance(value, (library.Client, library.Publisher, library.Subscription,
                          library.Delivery)):
        objects.append(value)
        return len(objects) - 1
    if isinstance(value, roq.Error):
        failures = [[m.payload, e.code, e.in_doubt] for m, e in getattr(value, "failures", [])]
        return plain({"class": type(value).__name__, "text": str(value), "doubt": value.in_doubt,
                      "dropped": getattr(value, "dropped", None), "failures": failures})
    if isinstance(value, roq.Receipt):
        return plain(value._asdict())
    if isinstance(value, roq.Message):
        return plain(vars(value))
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    return value.decode() if isinstance(value, bytes) else value


def emit(**fields: Any) -> None:
    sys.stdout.write(json.dumps(plain(fields)) + "\n")
    sys.stdout.flush()


async def call(target: Any, method: str, /, *args: Any, **options: Any) -> Any:
    member = getattr(target, method)
    if not callable(member):
        return member
    if BLOCKING:
        return await asyncio.to_thread(member, *args, **options)
    result = member(*args, **options)
    return await result if inspect.isawaitable(result) else result


def handle(client: Any, job: roq.Job) -> object:
    """Do what the payload says."""
    emit(event=f"started {job.key}")
    match job.payload.decode():
        case "reject":
            raise roq.Reject("no good")
        case "fail" if job.attempt == 1:
            raise ValueError("not yet")
        case "retry" if job.attempt == 1:
            raise roq.Retry("later", 0.01)
        case "block":
            time.sleep(3.5)
        case "hold" if job.attempt == 1:
            job.lost.wait()
            emit(event=f"lost {job.key}")
        case order if order.startswith("await "):
            while not os.path.exists(order.removeprefix("await ")):
                if job.lost.wait(0.02):
                    return "lost"
            emit(event=f"finished {job.key}")
        case "close":
            client.close()
        case "object":
            return {"n": 1}
        case "no JSON":
            return job.lost
    values = job.values.get("v", b"").decode()
    return f"{job.key} {job.attempt} {job.headers.get('h', '')} {values}"


async def handle_async(client: Any, job: roq.Job) -> object:
    if job.payload == b"close":
        return await client.close()
    if job.payload.startswith(b"await "):
        return await asyncio.to_thread(handle, client, job)
    if job.payload != b"hold" or job.attempt > 1:
        return handle(client, job)
    emit(event=f"started {job.key}")
    try:
        return await asyncio.Event().wait()
    finally:
        emit(event=f"lost {job.key}")


async def perform(target: Any, method: str, args: list[Any], options: dict[str, Any]) -> Any:
    match method:
        case "work":
            stop = stops[args[0]] = threading.Event() if BLOCKING else asyncio.Event()
            handler = functools.partial(handle if BLOCKING else handle_async, target)
            return await call(target, method, *args, handler, stop=stop, **options)
        case "stop":
            return stops[args[0]].set()
        case "send_numbers" if BLOCKING:
            return await asyncio.to_thread(
                lambda: [target.send("k", str(n)) for n in range(args[0])] and None)
        case "send_numbers":
            return [await target.send("k", str(n)) for n in range(args[0])] and None
        case "read_all" if BLOCKING:
            return await asyncio.to_thread(lambda: [m.payload for m in target])
        case "read_all":
            return [m.payload async for m in target]
        case "subscribe" if options.pop("on_gap", False):
            options["on_gap"] = lambda gap: emit(event=f"gap {gap.dropped}")
    return await call(target, method, *args, **options)


async def answer(n: int, on: int, method: str, args: Any, options: Any) -> None:
    try:
        emit(n=n, value=await perform(objects[on], method, args or [], options or {}))
    except roq.Error as error:
        emit(n=n, error=error)
    except Exception as error:
        emit(n=n, error={"class": type(error).__name__, "text": str(error)})


async def main() -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(32))
    tasks = []
    while line := await asyncio.to_thread(sys.stdin.readline):
        tasks.append(asyncio.create_task(answer(**json.loads(line))))


asyncio.run(main())
