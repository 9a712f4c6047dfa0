"""A process that does the work on the GPU, since one faulting kernel ends a process's use of it."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from build import AttncError
from forms import PeerError, first_line

Result = TypeVar("Result")


class Worker:
    """Runs calls one after another. A call that fails, hangs or crashes has a new process take over."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, call: Callable[[], Result], seconds: float) -> Result:
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._running = context.Process(target=_serve, args=(theirs,), daemon=True), ours
            self._running[0].start()
            theirs.close()
        connection = self._running[1]
        try:
            connection.send(call)
            outcome = connection.recv() if connection.poll(seconds) else AttncError("it ran out of time")
        except (EOFError, ConnectionError):
            outcome = AttncError("the measuring process died")
        if isinstance(outcome, Exception):
            self.stop()
            raise outcome
        return cast(Result, outcome)

    def stop(self) -> None:
        if self._running:
            self._running[0].kill()
            self._running[0].join()
        self._running = None


def _serve(connection: Connection) -> None:
    while True:
        call = connection.recv()
        try:
            connection.send(call())
        except PeerError as error:
            connection.send(error)
        except AttncError as error:
            connection.send(AttncError(first_line(error)))
        except Exception as error:  # PyTorch's exceptions share no narrower base.
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            connection.send(AttncError(f"{where}: {first_line(error)}"))
