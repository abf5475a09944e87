#!/usr/bin/env bash
# A short soak, with faults closer together than usual. It prints its seed.
set -euo pipefail

go -C bench run ./soak -time 40s -calm 1s
