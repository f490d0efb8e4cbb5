#!/usr/bin/env bash
# Fuzzes all the compiled code under AddressSanitizer and UBSan, in every build that this processor
# runs. It needs GCC. With an argument, it goes on with new seeds for so many seconds.
set -euo pipefail

python=$PWD/.venv/bin/python
runtime=$(gcc -print-file-name=libasan.so)
[ -e "$runtime" ] || { echo "GCC's libasan is not installed" >&2; exit 1; }

# A copy of the package, so that the usual build is left alone.
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
cp --recursive src/mpimr tests pyproject.toml "$work"
cp --recursive jobs "$work/mpimr"
compile() {
  local flags=()
  [[ $1 != *_avx* ]] || flags+=(-mavx2 -mbmi -mbmi2)
  [[ $1 != *_avx512 ]] || flags+=(-mavx512{f,bw,dq,vl})
  gcc -shared -fPIC -O1 -g1 -fwrapv -ffp-contract=off -fno-strict-aliasing -I ext -I "$headers" \
    -fsanitize=address,undefined -fno-sanitize-recover=all "${flags[@]}" \
    build/cython/ext/*/"$1".c -o "$work"/mpimr/_ext/"$1".*.so
}
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
export -f compile
export headers work
basename --suffix .pyx ext/*/*.pyx |
  xargs --max-procs "$(nproc)" -I {} bash -c 'compile {}'

cd "$work"
SECONDS=0
for ((seed = ${MPIMR_FUZZ_SEED:-0}; ; seed++)); do
  echo "seed $seed"
  # Python never frees some of its memory. Output is not captured, or a report would be lost.
  LD_PRELOAD="$runtime $(gcc -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 MPIMR_FUZZ_SEED=$seed \
    "$python" -m pytest --quiet --capture=no --timeout 600 tests/ext/test_{fuzz_*,table_parser,codec}.py
  ((SECONDS < ${1:-0})) || break
done
