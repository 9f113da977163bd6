#!/bin/sh
# check_versions.sh oldest|newest|without-jax NEWEST_PYTHON [PYTEST ARGUMENTS]: test this machine's
# wheel in a new environment, with the lowest or the latest versions that pyproject.toml allows.
set -eu
versions=$1 python=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

touch "$work/pins"
if [ "$versions" = oldest ]; then
    python=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
    # Only our own dependencies are held back. Theirs are the latest, as they would be for a user.
    uv pip compile --quiet --python "$python" --resolution lowest-direct --no-deps --extra dask \
        --only-binary :all: --output-file "$work/pins" pyproject.toml
fi
uv venv --quiet --python "$python" "$work/env"
export VIRTUAL_ENV="$work/env" PATH="$work/env/bin:$PATH"
uv pip install --quiet --constraint "$work/pins" "$(echo dist/*manylinux*"$(uname -m)".whl)[dev]"
[ "$versions" != without-jax ] || uv pip uninstall --quiet jax jaxlib

echo "== $versions"
manyfit --help >/dev/null
manyfit info
pytest -q -p no:cacheprovider "$@"
