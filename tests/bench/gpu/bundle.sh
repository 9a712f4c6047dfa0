#!/usr/bin/env bash
# usage: bundle.sh BUILD BUNDLE
# Run from the project's root. Packs a build without LLVM into a folder that needs nothing else of this machine's.
set -euo pipefail
build=$1 bundle=$2
# A module that was built for another Python may still lie there.
mapfile -t programs < <(cd "$build" && ls attnc && ls -t python/attnc/_core*.so | head -n 1 && compgen -G tests/cuda_tests)
most_megabytes=50

# The C and C++ runtimes must be the other machine's, since its driver and PyTorch share them.
libraries_of() {
  ldd "$1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }'
}

# The bundle gets its name only when it is whole.
packing=$bundle.new
rm -rf "$packing"
trap 'rm -rf "$packing"' EXIT
mkdir -p "$packing"/{lib,python,tests}
tar -C "$build/python" --dereference --exclude={__pycache__,bin,'*.so'} -c attnc | tar -C "$packing/python" -x
cp -r "$build"/packages/{fla,einops} "$packing/python"

for program in "${programs[@]}"; do
  strip --strip-unneeded -o "$packing/$program" "$build/$program"
  libraries_of "$build/$program" | xargs -r cp -L -t "$packing/lib"
  if libraries_of "$packing/$program" | grep -vF "$packing/" >&2; then
    echo "$program looks for these outside the bundle" >&2
    exit 1
  fi
done
strip --strip-unneeded "$packing"/lib/*
cp --parents tests/{bench,bench/gpu,python}/*.py tests/generated/{attention_loop.h,cuda_kernels_test.c} \
  generated/manifest.json "$packing"
cp tests/bench/gpu/gpu-check "$packing"

megabytes=$(du -sm "$packing" | cut -f 1)
if ((megabytes >= most_megabytes)); then
  echo "the bundle takes $megabytes MB, but it must stay under $most_megabytes" >&2
  exit 1
fi
rm -rf "$bundle"
mv "$packing" "$bundle"
echo "wrote $bundle, $megabytes MB"
