"""Turn each order's events into its status, and remind of unpaid ones: worker.py HOSTS SECONDS"""

import json
import sys

import roq


def apply(client: roq.Client, job: roq.Job, patience: float) -> None:
    last = client.get("status", job.key)
    if last and last.id == job.id:  # An earlier attempt did all the work, and then died.
        return
    steps = json.loads(last.payload) if last else []
    event = json.loads(job.payload)["event"]
    if event == "reminded" and steps != ["placed"]:
        return
    if event == "placed":
        reminder = json.dumps({"event": "reminded"})
        client.publish("events", job.key, reminder, id="reminder", delay=patience)
    # The status comes last, so an attempt that finds it stored has nothing left to do.
    client.publish("status", job.key, json.dumps([*steps, event]), id=job.id)


def main(hosts: str, patience: float) -> None:
    with roq.connect(hosts) as client:
        client.work("events", "status", lambda job: apply(client, job, patience), concurrency=8)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
