"""The `attnc` command: the C++ program, which the package carries."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).parent / "bin" / "attnc", ["attnc", *sys.argv[1:]])


if __name__ == "__main__":
    main()
