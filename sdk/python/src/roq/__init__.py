"""The client of RoQ. Start with connect, or with roq.aio.connect in a program that uses asyncio."""

from . import aio
from ._blocking import Client, Delivery, Publisher, Subscription, connect
from ._errors import (
    AcksLost, Busy, Closed, Conflict, DeliveryError, Error, Exists, Full, Gap, JobDead, Malformed,
    NoGroup, NoLastValues, NoMessage, NoQueue, NoSubscriber, NotKeyed, NoWorker, Refused, Reject,
    Retry, SeveralGroups, Timeout, TooLarge, Transient, Unavailable,
)
from ._messages import Job, Message, Outgoing, Receipt

__all__ = [
    "aio", "connect", "Client", "Delivery", "Publisher", "Subscription",
    "Job", "Message", "Outgoing", "Receipt",
    "AcksLost", "Busy", "Closed", "Conflict", "DeliveryError", "Error", "Exists", "Full", "Gap",
    "JobDead", "Malformed", "NoGroup", "NoLastValues", "NoMessage", "NoQueue", "NoSubscriber",
    "NotKeyed", "NoWorker", "Refused", "Reject", "Retry", "SeveralGroups", "Timeout", "TooLarge",
    "Transient", "Unavailable",
]
