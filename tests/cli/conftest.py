"""Runs the program that $ATTNC names, as a user would."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest


class Attnc:
    def __init__(self, cache):
        self.program = Path(os.environ["ATTNC"]).resolve()
        self.cache = cache

    def start(self, *words, limits=None, stdout=subprocess.PIPE):
        def set_limits():
            for kind, most in (limits or {}).items():
                resource.setrlimit(kind, (most, most))

        return subprocess.run(
            [self.program, *map(str, words)],
            env=os.environ | {"ATTNC_CACHE_DIR": str(self.cache)},
            preexec_fn=set_limits,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            timeout=300,
        )

    def __call__(self, *words):
        """The output of a command that must succeed."""
        result = self.start(*words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *words):
        return json.loads(self(*words, "--json"))

    def refusal(self, *words):
        """The message of a command that must be refused as the user's mistake."""
        result = self.start(*words)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        assert result.stderr.startswith("error: ")
        return result.stderr


@pytest.fixture(autouse=True)
def work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ATTNC", str(Path(os.environ["ATTNC"]).resolve()))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache") / "attnc"


@pytest.fixture
def attnc(shared_cache):
    """Shares compiled kernels with other tests, so it must not be used to tune."""
    return Attnc(shared_cache)


@pytest.fixture
def new_attnc(tmp_path_factory):
    """Makes installations that have compiled and tuned nothing."""
    return lambda: Attnc(tmp_path_factory.mktemp("cache") / "attnc")
