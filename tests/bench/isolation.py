"""Runs a measurement in a process of its own, which has compiled and allocated nothing."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from build import AttncError

Result = TypeVar("Result")


def in_new_process(measure: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(measure).result()
        except BrokenProcessPool as error:
            raise AttncError("the measuring process died") from error
