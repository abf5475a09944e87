#!/usr/bin/env bash
# Builds and lints the JavaScript client, and tests it in Node.js and in Chromium. The browser's tests
# make their network namespaces, and join them to nothing else.
set -euo pipefail
PATH=$PATH:/usr/sbin

.ci/install chromium iproute2 nftables
command -v npm >/dev/null || .ci/install nodejs npm
go mod download # the tests build their programs where there is no network

(
	cd js
	npm ci --ignore-scripts --no-audit --no-fund --loglevel error
	npm run --silent build
	npm run --silent lint
	npm test --silent
)
MISSIVE_TEST_BROWSER=1 .ci/must-run TestChromium/ go test -count 1 -v "$@" ./interop/browser
