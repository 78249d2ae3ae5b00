"""The exceptions: one class for each of the gateway's codes, and those that a handler raises."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._messages import Outgoing


class Error(Exception):
    """A failure. If in_doubt is true, the message or change may have taken effect all the same."""
    code = "error"

    def __init__(self, text: str, in_doubt: bool = False) -> None:
        super().__init__(text)
        self.in_doubt = in_doubt


class Malformed(Error):
    """A name, a setting or an argument is wrong."""
    code = "malformed"


class Refused(Error):
    """The cluster does not know the credentials, or the user lacks a right."""
    code = "refused"


class NoQueue(Error):
    """The queue does not exist."""
    code = "no-queue"


class NoGroup(Error):
    """The group does not exist."""
    code = "no-group"


class NoSubscriber(Error):
    """The subscription's name was removed."""
    code = "no-subscriber"


class NoMessage(Error):
    """The key has no last value."""
    code = "no-message"


class Exists(Error):
    """The queue exists already."""
    code = "exists"


class Conflict(Error):
    """The group exists with other settings."""
    code = "conflict"


class Transient(Error):
    """The request needs a durable queue."""
    code = "transient"


class NotKeyed(Error):
    """The request needs a keyed queue."""
    code = "not-keyed"


class NoLastValues(Error):
    """The request needs a queue that keeps last values."""
    code = "no-last-values"


class TooLarge(Error):
    """The message is over a limit."""
    code = "too-large"


class Full(Error):
    """The queue has no room."""
    code = "full"


class JobDead(Error):
    """The job of a call has failed for good."""
    code = "dead"


class NoWorker(Error):
    """No worker or group takes the job of a call."""
    code = "no-worker"


class SeveralGroups(Error):
    """The call must name its group."""
    code = "several-groups"


class Timeout(Error):
    """No answer came in time."""
    code = "timeout"


class AcksLost(Error):
    """A worker stopped before its answers were stored, so those jobs may run again."""
    code = "acks-lost"


class Busy(Error):
    """The gateway has reached a limit."""
    code = "busy"


class Unavailable(Error):
    """No host can be reached, or the queue is out of service."""
    code = "unavailable"


class Closed(Error):
    """The client or the subscription is closed."""
    code = "closed"


class Gap(Error):
    """A subscription has missed messages, and can go on. If dropped is None, nobody has counted."""
    code = "gap"

    def __init__(self, dropped: int | None, rewound: bool = False) -> None:
        count = "an unknown number of" if dropped is None else dropped
        super().__init__("the name was rewound" if rewound else f"{count} messages were missed")
        self.dropped, self.rewound = dropped, rewound


class DeliveryError(Error):
    """Messages of send have failed. Each of failures is a message with its error."""
    code = "delivery"

    def __init__(self, failures: list[tuple["Outgoing", Error]]) -> None:
        doubtful = sum(error.in_doubt for _, error in failures)
        text = f"{len(failures)} messages failed, {doubtful} of them in doubt: {failures[0][1]}"
        super().__init__(text, doubtful > 0)
        self.failures = failures


class Retry(Exception):
    """A handler raises this to have its job tried again after delay seconds."""

    def __init__(self, text: str, delay: float) -> None:
        super().__init__(text)
        self.delay = delay


class Reject(Exception):
    """A handler raises this to fail its job for good."""


# A subscription that is displaced just opens again, as after any other passing failure.
_CLASSES = {kind.code: kind for kind in Error.__subclasses__()} | {"displaced": Unavailable}

# These failures may pass by themselves.
PASSING = (Unavailable, Busy, Timeout)


def from_gateway(failure: dict[str, Any]) -> Error:
    """Return the exception for a failure that the gateway has sent."""
    kind = _CLASSES.get(failure["code"], Error)
    return kind(failure.get("error", failure["code"]), failure.get("in_doubt", False))
