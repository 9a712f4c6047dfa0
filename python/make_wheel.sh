#!/usr/bin/env bash
# usage: make_wheel.sh BUILD FOLDER PYTHON
# Run from the project's root, with the tools of requirements-wheel.txt on PATH. Packs a finished build, whose package is
# for PYTHON, as a wheel that needs only the C and C++ runtimes of the machine that it is installed on.
set -euo pipefail
build=$1 folder=$2 python=$3
most_bytes=100000000 # PyPI's limit.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# A copy of the project in which the package's folder already holds an installation, so that pip has nothing to compile.
package=$scratch/project/python/attnc
mkdir -p "$package"
cp CMakeLists.txt LICENSE README.md pyproject.toml "$scratch/project"
git -C python/attnc ls-files -z --cached --others --exclude-standard | (cd python/attnc && xargs -0 cp --parents -t "$package")
cmake --install "$build" --prefix "$package" --strip >/dev/null
cmake --install "$build" --prefix "$package" --strip --component wheel >/dev/null

# A wheel cannot hold a link, and the linker takes a script in place of one.
link=$(echo "$package"/lib*/libattnc.so)
library=$(realpath "$link")
rm "$link"
echo "INPUT(${library##*/})" >"$link"

needed=$(ldd "${library%/*}"/libattnc{.so.,_}* | awk '$2 == "=>" && $1 !~ /^lib(c|m|z|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u)
# auditwheel renames what it copies. OpenMP's runtime keeps its name, so that attnc and PyTorch share one pool of threads.
grep 'omp\.so' <<<"$needed" | xargs -r cp -L -t "${library%/*}"
for file in $needed; do
  owner=$(dpkg-query --search "*/$(basename "$(realpath "$file")")" | sed -n '1s/[:,].*//p')
  install -D -m 644 "/usr/share/doc/$owner/copyright" "$package/share/doc/attnc/licenses/$owner"
done

pip --python "$python" wheel --quiet --no-deps --wheel-dir "$scratch/plain" "$scratch/project" \
  --config-settings wheel.cmake=false --config-settings wheel.platlib=true
auditwheel repair --wheel-dir "$scratch/whole" "$scratch"/plain/*.whl 2>"$scratch/log" || { cat "$scratch/log" >&2 && exit 1; }

wheel=$(echo "$scratch"/whole/*.whl)
bytes=$(stat -c %s "$wheel")
if ((bytes >= most_bytes)); then
  echo "the wheel has $bytes bytes, but it must stay under $most_bytes" >&2
  exit 1
fi
mkdir -p "$folder"
mv "$wheel" "$folder"
echo "$folder/${wheel##*/}"
