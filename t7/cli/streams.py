"""How a command ends when a standard stream fails, or when it is told to stop."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

SIGNALLED = 128  # plus the signal's number, as a shell reports it


class OutputLost(BaseException):
    """Not an OSError, which typer and rich would turn into status 1: "a case differs"."""

    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class _Guarded:
    """A stream that fails once, by calling `on_failure`, and then discards what it is given."""

    def __init__(self, stream: TextIO | None, on_failure: Callable[[OSError], None]) -> None:
        self._stream, self._on_failure = stream or _Closed(), on_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._watching():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._watching():
            self._stream.flush()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # Or Python would try again to flush it as it exits.
            with suppress(OSError), io.FileIO(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._stream = io.StringIO()
            self._on_failure(error)


class _Closed(io.StringIO):
    def write(self, text: str) -> int:
        raise OSError(errno.EBADF, "it is closed")


def _give_up(error: OSError) -> None:
    raise OutputLost(error)


@contextmanager
def guarded_output() -> Iterator[None]:
    """Results that cannot be written raise OutputLost."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    with redirect_stdout(_Guarded(sys.stdout, _give_up)) as output:
        try:
            yield
        finally:
            output.flush()


@contextmanager
def guarded_notes() -> Iterator[None]:
    """Notes that cannot be written are no reason to stop the work."""
    with redirect_stderr(_Guarded(sys.stderr, lambda error: None)):
        yield


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """A request to stop unwinds the command, which removes what it had half written."""
    with ExitStack() as stack:
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            is_ours = number and signal.getsignal(number) == signal.SIG_DFL  # not under nohup
            if number and is_ours and threading.current_thread() is threading.main_thread():
                signal.signal(number, lambda received, _: sys.exit(SIGNALLED + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
