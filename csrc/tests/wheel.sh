#!/bin/sh
# wheel.sh PYTHON: build a wheel, install it outside the checkout, and run the main job and a C
# caller there. The dependencies are borrowed from PYTHON's environment.
set -eu
example=$PWD/examples/bootstrap_qda.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
MANYFIT_REQUIRE_C=ON "$1" -m pip wheel --quiet --no-deps --wheel-dir "$work" .
"$1" -m venv --without-pip "$work/env"
"$1" -m pip --python "$work/env/bin/python" install --quiet --no-deps "$work"/*.whl
packages=$("$work/env/bin/python" -c 'import site; print(site.getsitepackages()[0])')
"$1" -c 'import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")' \
    >"$packages/dependencies.pth"

cd "$work"
env/bin/manyfit compare wine --models lda,qda,net --replicates 200 --backend c --json >wine.json
env/bin/python - <<END
import json, manyfit
assert manyfit.__file__.startswith("$packages")
errors = {name: model["error"] for name, model in json.load(open("wine.json"))["models"].items()}
assert len(errors) == 3 and max(errors.values()) < 0.05, errors
print(errors)
END
env/bin/manyfit config --libs | grep -qF "$packages"
# shellcheck disable=SC2046
${CC:-cc} -pthread "$example" $(env/bin/manyfit config --cflags --libs) -o caller
./caller
