#!/usr/bin/env bash
# The JAX tests, counts of launches, benchmarks and a profile, from a bare checkout, in eight minutes.
# Usage: bench/gpu.sh [FOLDER]. Each step has a time limit, and none stops the next.
cd "$(dirname "$0")/.." || exit
out=${1:-bench/results} python=${PYTHON:-python3} status=0
mkdir -p "$out"
export PYTHONPATH=$PWD/kernels:$PWD/pymodel${PYTHONPATH:+:$PYTHONPATH}
export XLA_PYTHON_CLIENT_PREALLOCATE=false # the card is shared with other workers, and with PyTorch

step() {
    local name=$1 limit=$2 started=$SECONDS
    shift 2
    timeout --kill-after 2 "$limit" "$python" "$@" 2>&1 | tee "$out/$name.txt" | tail -n 70
    [ "${PIPESTATUS[0]}" = 0 ] || { status=1; echo "FAILED: $name"; }
    echo "== $name: $((SECONDS - started)) s"
    return $status
}

# These two mostly compile, which runs on the processor. Neither is timed, so they run together.
step launches 210 bench/gpu_launches.py &
step tests 210 -m pytest -q -n auto --maxprocesses 12 -k jax tests/kernels tests/models/{discriminant,neural} \
    tests/models/nonparametric/test_neighbour_kernels.py tests/least_squares/test_in_jax.py
wait $! || status=1
step kernels 110 -c 'from manyfit.cli import main; main()' bench --backend jax --plot "$out/kernels.png"
step peers 150 -u bench/gpu.py --out "$out"
exit $status
