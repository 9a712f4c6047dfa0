"""The installed package, moved to another folder, and used from outside the checkout."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]

USE = """
cmake -S tutorial -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/prefix"
cmake --build build
ctest --test-dir build --output-on-failure --no-tests=error
prefix/bin/attnc check tutorial/banded.cpp -D band=16
export PKG_CONFIG_PATH=$(dirname "$(find "$PWD/prefix" -name attnc.pc)")
test "$(prefix/bin/attnc --version)" = "attnc $(pkg-config --modversion attnc)"
cc tutorial/07_c_api.c $(pkg-config --cflags --libs attnc) -lm -o by_pkg_config
cd tutorial && LD_LIBRARY_PATH=$(pkg-config --variable=libdir attnc) ../by_pkg_config
"""


def without_the_checkout():
    """Runs a command where the checkout is an empty folder, if the system lets a user arrange that."""
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    hide += [f'mount -t tmpfs none {shlex.quote(str(CHECKOUT))}; exec "$@"', "hide"]
    return hide if subprocess.run([*hide, "true"], capture_output=True).returncode == 0 else []


def test_the_tutorial_builds_and_runs_against_an_installation(tmp_path):
    subprocess.run(["cmake", "--install", os.environ["ATTNC_BUILD_DIR"], "--prefix", "first"], check=True)
    Path("first").rename("prefix")
    shutil.copytree("prefix/share/doc/attnc/examples/tutorial", "tutorial")
    environment = os.environ | {"ATTNC_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([*without_the_checkout(), "sh", "-exc", USE], env=environment, check=True)

    def libraries(program):
        return subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout

    assert "libattnc" not in libraries("build/05_ahead_of_time")
    assert "LLVM" not in libraries("build/05_ahead_of_time")
    assert str(tmp_path / "prefix") in libraries("prefix/bin/attnc")
    for text in [Path("build/build.ninja"), *Path("prefix").rglob("*.cmake"), *Path("prefix").rglob("*.pc")]:
        assert f"{CHECKOUT}/" not in text.read_text(), text
