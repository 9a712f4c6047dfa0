"""A process that does the work on the GPU, since one faulting kernel ends a process's use of it."""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from build import AttncError
from forms import first_line

Result = TypeVar("Result")
# Names who is to blame if the process fails within the context, or stays in it for more than so many seconds.
Blame = Callable[[str, float], AbstractContextManager[None]]


class EntrantError(AttncError):
    """One side of a race has left the process unfit to measure anything."""

    def __init__(self, side: str, reason: str) -> None:
        super().__init__(reason)
        self.side = side


@dataclass(frozen=True)
class _Suspect:
    side: str | None = None
    seconds: float = float("inf")


class Worker:
    """Runs calls one after another. A call that fails, hangs or crashes has a new process take over."""

    def __init__(self, niceness: int = 0) -> None:
        self._niceness = niceness
        self._running: tuple[BaseProcess, Connection] | None = None

    def run(self, call: Callable[[Blame], Result], seconds: float) -> Result:
        connection, suspect, deadline = self._connect(), _Suspect(), time.monotonic() + seconds
        try:
            connection.send(call)
            outcome: object = suspect
            while isinstance(outcome, _Suspect):
                suspect = outcome
                patience = max(0, min(suspect.seconds, deadline - time.monotonic()))
                outcome = connection.recv() if connection.poll(patience) else AttncError("it ran out of time")
        except (EOFError, ConnectionError):
            outcome = AttncError("the measuring process died")
        if isinstance(outcome, AttncError):
            self.stop()
            raise EntrantError(suspect.side, str(outcome)) if suspect.side else outcome
        return cast(Result, outcome)

    def stop(self) -> None:
        if self._running:
            self._running[0].kill()
            self._running[0].join()
        self._running = None

    def _connect(self) -> Connection:
        if self._running is None:
            context = multiprocessing.get_context("spawn")
            ours, theirs = context.Pipe()
            self._running = context.Process(target=_serve, args=(theirs, self._niceness), daemon=True), ours
            self._running[0].start()
            theirs.close()
        return self._running[1]


def _serve(connection: Connection, niceness: int) -> None:
    os.nice(niceness)

    @contextmanager
    def blame(side: str, seconds: float) -> Iterator[None]:
        connection.send(_Suspect(side, seconds))
        yield
        connection.send(_Suspect())

    while True:
        try:
            connection.send(connection.recv()(blame))
        except Exception as error:  # PyTorch's exceptions share no narrower base.
            place = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{type(error).__name__} at {place.filename}:{place.lineno}"
            connection.send(AttncError(f"{where}: {first_line(error)}"))
