#!/usr/bin/env bash
# Builds a wheel from the sdist, and installs it where there is no compiler. There it runs the demo,
# with no MPI and then with one.
set -euo pipefail

make wheels
.venv/bin/auditwheel show dist/*manylinux*.whl

work=$(mktemp --directory)
trap 'PATH=$usual; rm -rf "$work"' EXIT
usual=$PATH
.venv/bin/python -m venv "$work/env"
cp dist/*.whl "$work"
cd "$work"
PATH=$work/env/bin

pip install --quiet --no-compile --only-binary :all: mpimr-*.whl
python -m mpimr run maxpool -o alone.h5
pip install --quiet --only-binary :all: mpich
mpirun -n 6 python -m mpimr run maxpool --report report.html
mpimr diff alone.h5 mpimr-demo/maxpool.h5
