#!/usr/bin/env bash
# Fuzzes the compiled parsers under AddressSanitizer and UndefinedBehaviorSanitizer. It needs GCC.
set -euo pipefail

python=$PWD/.venv/bin/python
runtime=$(gcc -print-file-name=libasan.so)
[ -e "$runtime" ] || { echo "GCC's libasan is not installed" >&2; exit 1; }

# A package of only the parsers, so that nothing else is built and the usual build is left alone.
work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
mkdir --parents "$work/mpimr/_ext"
touch "$work/mpimr/__init__.py" "$work/mpimr/_ext/__init__.py"
cp tests/ext/test_fuzz_parsers.py "$work"
cp src/mpimr/_ext/tables.py "$work/mpimr/_ext"
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')
build() {
  local name=$1
  shift
  "$python" -m cython -3 -I ext -I src -X boundscheck=False,wraparound=False,cdivision=True \
    --module-name "mpimr._ext.$name" "ext/$name.pyx" -o "$work/$name.c"
  gcc -shared -fPIC -O1 -g1 -ffp-contract=off -fno-strict-aliasing -I ext -I "$headers" \
    -fsanitize=address,undefined -fno-sanitize-recover=all "$@" \
    "$work/$name.c" -o "$work/mpimr/_ext/$name.so"
}
{ build parse && build tables_portable; } &
build text
build cpu
if [ "$(uname -m)" = x86_64 ]; then
  build tables_avx2 -mavx2 -mbmi -mbmi2
fi
wait $!

cd "$work"
# Python never frees some of its memory. Output is not captured, or a report would be lost.
LD_PRELOAD=$runtime ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$work \
  MPIMR_FUZZ_ROUNDS=${MPIMR_FUZZ_ROUNDS:-300} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
  "$python" -m pytest --quiet --capture=no test_fuzz_parsers.py
