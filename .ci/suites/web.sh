#!/usr/bin/env bash
# Runs the command where a web proxy is the only way out, a node behind nginx, and a relay that gets
# its certificate from pebble. The tests make their network namespaces, join them to nothing else,
# and start every server there.
set -euo pipefail
PATH=$PATH:/usr/sbin

.ci/install iproute2 nftables tinyproxy-bin microsocks pebble nginx-light

MISSIVE_TEST_WEB=1 .ci/must-run TestKernelWeb go test -count 1 -v -parallel 12 -run '^TestKernelWeb' "$@" ./cmd/missive
