"""Uses an installed wheel as the README does. check.sh runs it."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]


def libraries_after(program: str) -> set[str]:
    """Runs a program in a new process, and gives the files that it then has loaded."""
    script = f"{program}\nprint(open('/proc/self/maps').read())"
    output = subprocess.run(
        [sys.executable, "-c", script], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    libraries = set(re.findall(r"/\S+\.so\S*", output))
    outside = {library for library in libraries if "site-packages" not in library}
    assert count(outside, "lib(attnc|LLVM|clang|fmt|zip|nettle|g?omp)") == 0, outside
    return libraries


def count(libraries: set[str], pattern: str) -> int:
    return sum(re.match(pattern, Path(library).name) is not None for library in libraries)


def main() -> None:
    examples = re.findall(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.DOTALL)
    # The first example needs nothing but NumPy.
    assert count(libraries_after(examples[0]), "libLLVM") == 1, "a first call must load LLVM"
    assert count(libraries_after(examples[0]), "libLLVM|libclang") == 0, "a warm cache must not load LLVM"

    command = Path(sys.executable).with_name("attnc")
    subprocess.run([command, "check", "sdpa", "-D", "q_len=40", "-D", "kv_len=40"], check=True)
    subprocess.run(
        [command, "show", CHECKOUT / "examples/tutorial/banded.cpp"], check=True, stdout=subprocess.DEVNULL
    )

    if importlib.util.find_spec("torch") is None:
        print("the wheel works; PyTorch was not there to try it beside")
        return
    # Triton has an LLVM of its own. Whichever of attnc and PyTorch comes first brings OpenMP for both.
    attnc_first = "\n".join([examples[0], "import triton", *examples[1:]])
    torch_first = "import torch, triton\n" + examples[0]
    for name, program in ("attnc_first", attnc_first), ("torch_first", torch_first):
        os.environ["ATTNC_CACHE_DIR"] = str(Path(name).resolve())  # A warm cache would load no LLVM.
        libraries = libraries_after(program)
        assert count(libraries, r"libtriton\.so|libLLVM") == 2, "both compilers must be loaded"
        assert count(libraries, "lib[gi]?omp") == 1, "there must be one OpenMP runtime"
    print("the wheel works, and beside PyTorch and Triton too")


if __name__ == "__main__":
    main()
