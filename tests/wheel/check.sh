#!/usr/bin/env bash
# usage: check.sh WHEEL PYTHON [PYTHON_WITH_TORCH]
# Installs a wheel in a new environment, and tries it with the libraries that it was built from hidden.
set -euo pipefail
wheel=$1 python=$2 with_torch=${3-}
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$python" -m venv --without-pip "$scratch/env"
pip --python "$scratch/env/bin/python" install --quiet --no-compile --disable-pip-version-check "$wheel"

# PyTorch is too large to install again, so the environment borrows it.
if [[ -n $with_torch ]]; then
  site='import sysconfig; print(sysconfig.get_path("purelib"))'
  "$with_torch" -c "$site" >"$("$scratch/env/bin/python" -c "$site")/borrowed.pth"
fi

# The mounts are in a namespace of their own, so nothing else sees them.
hide_and_run='
  set -eu
  shopt -s nullglob
  for folder in /usr/lib/llvm-* /usr/include/fmt; do mount -t tmpfs none "$folder"; done
  for file in /usr/lib/*-linux-gnu/lib{LLVM,clang,fmt,zip,gomp,omp,nettle,z3}*.so*; do
    [[ -L $file ]] || mount --bind /dev/null "$file"
  done
  exec "$@"'
hidden=(unshare --map-root-user --mount bash -c "$hide_and_run" -)
if ! unshare --map-root-user --mount true; then
  echo "this system allows no namespace, so nothing is hidden; the check still sees which files are loaded" >&2
  hidden=()
fi
cd "$scratch"
"${hidden[@]}" env -u PYTHONPATH -u LD_LIBRARY_PATH ATTNC_CACHE_DIR="$scratch/cache" env/bin/python "$here/check.py"
