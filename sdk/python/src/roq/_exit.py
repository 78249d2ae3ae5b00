"""Makes a program fail that is already exiting."""

import io
import sys
from typing import Any, TextIO, cast


class _FailingStream:
    """Stands in for a stream, and fails the interpreter's last flush of it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_finalizing = stream, sys.is_finalizing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def flush(self) -> None:
        self._stream.flush()
        if self._is_finalizing():
            raise OSError("a client of RoQ has failed to close")


def fail_exit() -> None:
    """Make the exit status 120, which is Python's own for a flush that fails at exit."""
    # Python ignores SystemExit here, and os._exit would skip the rest of the program's clean-up.
    sys.stderr = cast(TextIO, _FailingStream(sys.stderr or io.StringIO()))
