"""Where the built programs are, and how to run one."""

import os
import subprocess
from pathlib import Path

FOLDER = Path(os.environ.get("ATTNC_BUILD_DIR") or Path(__file__).parents[2] / "build").resolve()
ATTNC = FOLDER / "attnc"
BRIDGE = FOLDER / "tests/bench/libattnc_bench_bridge.so"


class AttncError(Exception):
    """attnc failed, or gave something that is wrong."""


def execute(*command: str | Path, cache: Path | None = None) -> None:
    """Runs a program quietly, with its own cache folder if one is given."""
    environment = {**os.environ, "ATTNC_CACHE_DIR": str(cache)} if cache else None
    try:
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise AttncError(f"there is no program '{command[0]}'") from error
    except subprocess.CalledProcessError as error:
        name = Path(command[0]).name
        raise AttncError(f"{name} ended with status {error.returncode}: {error.stderr.strip()}") from error
