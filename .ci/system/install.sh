#!/usr/bin/env bash
# Installs from an sdist outside the checkout, and runs the demo with no MPI and then with one.
set -euo pipefail

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
.venv/bin/python setup.py --quiet sdist --dist-dir "$work"
.venv/bin/python -m venv "$work/env"
cd "$work"
PATH=$work/env/bin:$PATH

pip install --quiet --no-compile mpimr-*.tar.gz
python -m mpimr run maxpool -o alone.h5
pip install --quiet mpich
mpirun -n 6 python -m mpimr run maxpool --report report.html
mpimr diff alone.h5 mpimr-demo/maxpool.h5
