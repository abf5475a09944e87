#!/usr/bin/env bash
# Runs the benchmarks that need network namespaces, for too short a time to judge them.
# They make their namespaces, and join them to nothing else.
set -euo pipefail

.ci/install iproute2

cd bench
../.ci/must-run TestEveryWorkRuns/veth go test -count 1 -v -run TestEveryWorkRuns/veth "$@" .
