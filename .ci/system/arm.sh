#!/usr/bin/env bash
# Builds the extensions for 64-bit Arm, and tests them under an emulator. It needs root, and Debian.
set -euo pipefail

export DEBIAN_FRONTEND=noninteractive
apt-get update --quiet --quiet
apt-get install --quiet --quiet --yes --no-install-recommends \
  gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
root=$work/root

# Debian's own Python for Arm, unpacked into a folder. The system's list of packages is left alone.
mkdir --parents "$work"/apt/{lists,archives}/partial "$root"
touch "$work/apt/status"
arm_apt() {
  apt-get --quiet --quiet -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
    -o APT::Sandbox::User=root -o Dir::Cache="$work/apt" -o Dir::State::Lists="$work/apt/lists" \
    -o Dir::State::status="$work/apt/status" "$@"
}
arm_apt update
arm_apt install --yes --download-only --no-install-recommends python3 libpython3-dev libstdc++6
for package in "$work"/apt/archives/*.deb; do
  dpkg --extract "$package" "$root"
done
[ -e "$root/lib" ] || ln --symbolic usr/lib "$root/lib"

cat > "$work/python" <<EOF
#!/bin/sh
PYTHONPATH=$work/site:$work/tree/src exec qemu-aarch64 -L $root $root/usr/bin/python3 "\$@"
EOF
chmod +x "$work/python"
version=$("$work/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
.venv/bin/pip install --quiet --target "$work/site" --python-version "$version" --only-binary :all: \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  Cython h5py hypothesis isal numpy pyarrow pytest pytest-timeout setuptools threadpoolctl

# The C that Cython has made suits any processor, and the emulator would be slow to make it again.
mkdir --parents "$work/tree/build"
cp --archive ext jobs src tests README.md pyproject.toml setup.py "$work/tree"
cp --archive build/cython "$work/tree/build"
ln --symbolic ../../jobs "$work/tree/src/mpimr/jobs"
clone=$PWD
cd "$work/tree"
CC=aarch64-linux-gnu-gcc CPPFLAGS="-I$root/usr/include/python$version -idirafter $root/usr/include" \
  "$work/python" setup.py --quiet build_ext --inplace

"$work/python" -m pytest --quiet tests/ext/test_{fuzz_parsers,fuzz_windows,table_parser}.py &
cd "$clone"
MPIMR_OTHER_PYTHON=$work/python .venv/bin/python -m pytest -m system tests/ext/test_vector.py
wait $!
