#!/usr/bin/env bash
# Runs the ledger's tests on a throwaway PostgreSQL server on loopback, and some again
# through PgBouncer in session mode.
set -euo pipefail

readonly bin=/usr/lib/postgresql/15/bin
"$(dirname "$0")/../install" postgresql-15 pgbouncer

dir=$(mktemp -d)
# PostgreSQL refuses to run as root.
as_owner() { if ((EUID == 0)); then (cd "$dir" && runuser -u postgres -- "$@"); else "$@"; fi; }
((EUID != 0)) || chown postgres "$dir"
trap '[[ ! -s $dir/pooler.pid ]] || kill "$(<"$dir/pooler.pid")" || true
	as_owner "$bin/pg_ctl" stop --silent -D "$dir/data" -m immediate || true; rm -rf "$dir"' EXIT

password=$RANDOM$RANDOM$RANDOM
echo "$password" >"$dir/password"
as_owner "$bin/initdb" -D "$dir/data" -U missive --auth scram-sha-256 --pwfile "$dir/password" -E UTF8 --no-locale --no-sync >/dev/null
for attempt in 1 2 3 4 5; do # a port may be taken
	port=$((20000 + RANDOM % 10000))
	as_owner "$bin/pg_ctl" start --silent -D "$dir/data" -l "$dir/log" -o "-h 127.0.0.1 -p $port -k $dir -N 300" && break
	((attempt < 5)) || { cat "$dir/log" >&2 && exit 1; }
done

# run_tests PORT ARGUMENTS-OF-GO-TEST...
run_tests() {
	local status=0
	MISSIVE_TEST_POSTGRES="postgres://missive:$password@127.0.0.1:$1/postgres?sslmode=disable" \
		go test -count 1 -v "${@:2}" >"$dir/result" 2>&1 || status=$?
	grep -v '^=== ' "$dir/result"
	((status == 0)) || exit "$status"
	if grep -q -- '--- SKIP: .*/postgres' "$dir/result" || ! grep -q -- '--- PASS: .*/postgres' "$dir/result"; then
		echo "the PostgreSQL tests did not run" >&2
		exit 1
	fi
}

mapfile -t packages < <(grep -rlE --include '*_test.go' 'dbtest\.(Each|Postgres)\(' ./ilp | xargs dirname | sort -u)
run_tests "$port" -run /postgres "$@" "${packages[@]}"
(($# == 0)) || exit 0

echo "\"missive\" \"$password\"" >"$dir/users"
for attempt in 1 2 3 4 5; do
	pooler_port=$((30000 + RANDOM % 2000))
	cat >"$dir/pooler.ini" <<-END
		[databases]
		* = host=127.0.0.1 port=$port
		[pgbouncer]
		pool_mode = session
		listen_addr = 127.0.0.1
		listen_port = $pooler_port
		unix_socket_dir =
		auth_type = scram-sha-256
		auth_file = $dir/users
		default_pool_size = 40
		max_client_conn = 300
		server_login_retry = 0.1
		pidfile = $dir/pooler.pid
		logfile = $dir/pooler.log
	END
	as_owner /usr/sbin/pgbouncer --daemon --quiet "$dir/pooler.ini"
	for _ in {1..50}; do
		! grep -qs 'process up' "$dir/pooler.log" || break 2
		sleep 0.1
	done
	((attempt < 5)) || { cat "$dir/pooler.log" >&2 && exit 1; }
done
echo "Through PgBouncer:"
run_tests "$pooler_port" -run /postgres -skip 'VisitsFewRows' ./ilp/internal/store ./ilp/internal/books ./ilp/client
