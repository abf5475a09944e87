#!/usr/bin/env bash
# Runs Missive beside the kernel's CUBIC and BBR, through tbf and nftables loss.
# The test makes its network namespaces, joins them to nothing else, and removes them.
# Arguments go to go test. For one row, with its control and what it is compared to:
#
#   bash .ci/suites/kernel.sh -run TestKernelSharing/20kB/Missive:CUBIC
set -euo pipefail

.ci/install iproute2 nftables

# The test is the link's delay too, so it runs at real-time priority. Nice would not do:
# it counts only within a scheduling group.
MISSIVE_TEST_KERNEL=1 .ci/must-run 'TestKernelSharing/.*/' go test -count 1 -v -exec 'chrt --rr 1' "$@" ./interop/kernel
