"""The installed package, moved to another folder, and used from outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
RELEASE = Path(__file__).parent / "fixtures/release_0_1"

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


def install():
    subprocess.run(["cmake", "--install", os.environ["ATTNC_BUILD_DIR"], "--prefix", "first"], check=True)
    Path("first").rename("prefix")


def use_the_tutorial():
    environment = os.environ | {"ATTNC_CACHE_DIR": str(Path("cache").resolve())}
    subprocess.run([*without_the_checkout(), "sh", "-exc", USE], env=environment, check=True)


def test_the_public_headers_are_installed_and_the_compilers_insides_are_not():
    install()
    root = Path("prefix/include/attnc")
    installed = {str(path.relative_to(root)) for path in root.rglob("*.h")}
    released = set((RELEASE / "headers.txt").read_text().split())
    assert released <= installed
    assert {header for header in installed - released if header.startswith("codegen/")} == {"codegen/cost.h"}
    for header in installed:
        assert set(re.findall(r'#include "attnc/(.*)"', (root / header).read_text())) <= installed, header

    library = next(Path("prefix").rglob("libattnc.so"))
    exported = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    for public in (
        "attnc_kernel_run",
        "attnc::Planner::plan(",
        "attnc::with_gradients(",
        "attnc::cuda::upload(",
    ):
        assert f" T {public}" in exported
    for inner in ("attnc::lower(", "attnc::simplify(", "attnc::cuda::prepare(", "attnc::cpu::emit("):
        assert inner not in exported


def test_this_tutorial_and_the_released_one_build_and_run_against_an_installation(tmp_path):
    install()
    shutil.unpack_archive(RELEASE / "tutorial.tar.gz", "tutorial")
    use_the_tutorial()
    # Only the lessons that have changed since are built again.
    for lesson in Path("prefix/share/doc/attnc/examples/tutorial").iterdir():
        old = Path("tutorial", lesson.name)
        if not old.exists() or old.read_bytes() != lesson.read_bytes():
            shutil.copyfile(lesson, old)
    use_the_tutorial()

    def libraries(program):
        return subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout

    assert "libattnc" not in libraries("build/05_ahead_of_time")
    assert "LLVM" not in libraries("build/05_ahead_of_time")
    assert str(tmp_path / "prefix") in libraries("prefix/bin/attnc")
    for text in [Path("build/build.ninja"), *Path("prefix").rglob("*.cmake"), *Path("prefix").rglob("*.pc")]:
        assert f"{CHECKOUT}/" not in text.read_text(), text
