#!/usr/bin/env bash
# Tests every format and the API with the oldest libraries that pyproject.toml allows.
set -euo pipefail

work=$(mktemp --directory)
trap 'rm -rf "$work"' EXIT
.venv/bin/python -m venv "$work"
.venv/bin/python - > "$work/requirements.txt" <<'PYTHON'
import tomllib

project = tomllib.load(open("pyproject.toml", "rb"))["project"]
extras = project["optional-dependencies"]
used = [each for name in extras.keys() - {"openmpi", "lint", "wheels"} for each in extras[name]]
print(*(each.replace(">=", "==") for each in project["dependencies"] + used), sep="\n")
PYTHON
"$work/bin/pip" install --quiet --no-compile --requirement "$work/requirements.txt"

package=$("$work/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/mpimr
cp --recursive src/mpimr "$package"
cp --recursive jobs "$package"
PATH=$work/bin:$PATH python -m pytest --quiet --numprocesses 3 --dist worksteal \
  tests/arrays/test_{conventions,cubes,rasters,matrix_arrays}.py tests/{formats,output} \
  tests/api/test_job_api.py tests/released/test_results.py tests/web/test_web_results.py
