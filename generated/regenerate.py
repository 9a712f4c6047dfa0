"""Rewrites kernels/ from manifest.json, which maps each kernel's name to its arguments for `attnc gen`."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
KERNELS = HERE / "kernels"


def read_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def generate(attnc: Path) -> dict[str, bytes]:
    manifest: dict[str, str] = json.loads((HERE / "manifest.json").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        # An empty cache keeps this machine's tuned schedules out of the output.
        environment = os.environ | {"ATTNC_CACHE_DIR": f"{scratch}/cache"}
        folder = Path(scratch, "kernels")
        for name, arguments in manifest.items():
            command = [str(attnc), "gen", *shlex.split(arguments), "--name", name, "-o", str(folder)]
            if subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode != 0:
                sys.exit(f"error: could not generate '{name}'")
        return read_files(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attnc", type=Path, help="the program, such as build/attnc")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is stale")
    arguments = parser.parse_args()
    if not arguments.attnc.is_file():
        parser.error(f"there is no program '{arguments.attnc}'")

    fresh, present = generate(arguments.attnc.resolve()), read_files(KERNELS)
    stale = sorted(name for name in fresh | present if fresh.get(name) != present.get(name))
    if arguments.check and stale:
        sys.exit(f"error: run ./dev regenerate, since these are stale: {', '.join(stale)}")
    for name in stale:
        if name in fresh:
            KERNELS.mkdir(exist_ok=True)
            (KERNELS / name).write_bytes(fresh[name])
        else:
            (KERNELS / name).unlink()
        print("wrote" if name in fresh else "removed", KERNELS / name)


if __name__ == "__main__":
    main()
