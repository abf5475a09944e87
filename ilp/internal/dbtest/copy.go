package dbtest

import (
	"database/sql"
	"fmt"
	"strings"
	"testing"

	_ "modernc.org/sqlite" // registers the driver
)

// Schema returns the statements that would create an SQLite file's tables and indexes.
func Schema(t *testing.T, file string) []string {
	return column(t, file, "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY type DESC, name")
}

// CopyToPostgres gives an empty database what the program that wrote file would have
// written there.
func CopyToPostgres(t *testing.T, file, database string) {
	script := []string{strings.NewReplacer("INTEGER", "BIGINT", "BLOB", "BYTEA").Replace(strings.Join(Schema(t, file), ";"))}
	for _, table := range column(t, file, "SELECT name FROM sqlite_schema WHERE type = 'table'") {
		var literals []string // quoted, so that each takes the type of its column
		for _, name := range column(t, file, "SELECT name FROM pragma_table_info('"+table+"')") {
			literals = append(literals, fmt.Sprintf(`quote(iif(typeof(%[1]s) = 'blob', '\x' || hex(%[1]s), CAST(%[1]s AS TEXT)))`, name))
		}
		for _, row := range column(t, file, "SELECT concat_ws(',', "+strings.Join(literals, ",")+") FROM "+table) {
			script = append(script, "INSERT INTO "+table+" VALUES ("+row+")")
		}
	}
	Exec(t, database, strings.Join(script, ";"))
}

func column(t *testing.T, file, query string) (values []string) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(query, err)
		}
	}
	db, err := sql.Open("sqlite", file)
	check(err)
	defer func() { check(db.Close()) }()
	rows, err := db.QueryContext(t.Context(), query)
	check(err)
	defer func() { check(rows.Close()) }()
	for rows.Next() {
		var value string
		check(rows.Scan(&value))
		values = append(values, value)
	}
	check(rows.Err())
	return values
}
