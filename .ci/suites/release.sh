#!/usr/bin/env bash
# Builds each commit in releases.txt from git history, and runs it against the present code.
# Arguments go to go test. For one transport, with the release dialling:
#
#   bash .ci/suites/release.sh -run TestTransports//old-new/quic
set -euo pipefail

# Where the wire is broken each test waits out its patience, so stop at the first.
MISSIVE_TEST_RELEASE=1 .ci/must-run 'Test.*/' go test -count 1 -v -failfast -parallel 4 "$@" ./interop/release
