"""A process that does the work on the GPU, since one faulting kernel ends a process's use of it."""

import multiprocessing
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from build import AttncError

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
            result, failure = connection.recv() if connection.poll(seconds) else (None, "it ran out of time")
        except (EOFError, ConnectionError):
            failure = "the measuring process died"
        if failure:
            self.stop()
            raise AttncError(failure)
        return cast(Result, result)

    def stop(self) -> None:
        if self._running:
            self._running[0].kill()
            self._running[0].join()
        self._running = None


def _serve(connection: Connection) -> None:
    while True:
        call = connection.recv()
        try:
            connection.send((call(), None))
        except AttncError as error:
            connection.send((None, str(error).partition("\n")[0]))
        except Exception as error:  # PyTorch's exceptions share no narrower base.
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = str(error).strip().partition("\n")[0]
            connection.send((None, f"{type(error).__name__} at {place.filename}:{place.lineno}: {message}"))
