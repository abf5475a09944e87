#!/usr/bin/env bash
# Punches holes through the kernel's own NAT, and runs curl through a tunnel there, and a shell's
# session while the network changes under it, and OpenSSH through a pipe.
# The tests make their network namespaces, join them to nothing else, and remove them.
set -euo pipefail

.ci/install iproute2 nftables curl openssh-client openssh-server
mkdir -p /run/sshd

MISSIVE_TEST_NAT=1 .ci/must-run TestKernelNAT go test -count 1 -v -parallel 8 -run '^TestKernelNAT' "$@" ./cmd/missive
