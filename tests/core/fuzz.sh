#!/bin/sh
# Builds the core with AddressSanitizer and UBSan in a scratch copy, and feeds it fresh random input.
# Usage: fuzz.sh PYTHON [MINUTES]. Needs Linux and GCC.
set -eu
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
minutes=${2:-10}
seeded_tests=22
cd "$(dirname "$0")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

mkdir "$scratch/source" "$scratch/run"
tar -c --exclude='*.so' --exclude=__pycache__ _core data engine retrieval tool_runtime \
    setup.py pyproject.toml README.md LICENSE | tar -x -C "$scratch/source"
cp -r tests pyproject.toml "$scratch/run"
(cd "$scratch/source" && VAKRA_SANITIZE=1 "$python" setup.py -q build --build-lib "$scratch/run")

cd "$scratch/run"
LD_PRELOAD=$(gcc -print-file-name=libasan.so) PYTHONMALLOC=malloc \
    ASAN_OPTIONS=log_path=$scratch/report:abort_on_error=0 UBSAN_OPTIONS=log_path=$scratch/report \
    LSAN_OPTIONS=exitcode=0 VAKRA_FUZZ_SECONDS=$((minutes * 60 / seeded_tests)) \
    "$python" -c '
import sys, pytest
from vakra_engine._core import table
assert table.__file__.startswith(sys.argv[1]), f"not the sanitized build: {table.__file__}"
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-o", "faulthandler_timeout=600",
                      "tests/core", "tests/tool_runtime/chaining/test_random_chains.py"]))
' "$(pwd -P)" || failed=1

# Python itself leaves memory behind at exit. Only what the core's functions allocated counts.
touch "$scratch/report.none"
awk -v RS= '/ERROR: AddressSanitizer|runtime error|LeakSanitizer has encountered/ ||
    (/leak of/ && /__pyx_(f|pf|fuse)_/) { print $0 "\n"; found = 1 }
    END { exit found }' "$scratch"/report.* || failed=1
[ -z "${failed:-}" ] && echo "No crash, leak or wrong result."
