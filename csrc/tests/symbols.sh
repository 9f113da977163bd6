#!/bin/sh
# symbols.sh LIBRARY TESTS: the library exports only prefixed functions, the tests call each of
# them, and it imports nothing that allocates, prints, exits or starts a thread.
set -eu
names() { nm --dynamic --format=just-symbols "$@" | sed 's/@.*//'; }
refuse() { [ -z "$2" ] || { printf '%s:\n%s\n' "$1" "$2" >&2; exit 1; }; }

exported=$(names --defined-only "$1")
refuse "exported without the prefix" "$(echo "$exported" | grep -v '^mf_')"
called=$(names --undefined-only "$2")
refuse "never called by the tests" "$(echo "$exported" | grep -vxF "$called")"
refuse "imported" "$(names --undefined-only "$1" | grep -v '^__tsan' |
    grep -E 'alloc$|memalign|printf|puts|write$|exit$|abort|assert|pthread|qsort')"
echo "symbols: $(echo "$exported" | wc -l) exported, all prefixed and tested"
