package ledger_test

import (
	"os"
	"strings"
	"testing"

	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/internal/dbtest"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/internal/jsonx"
	"github.com/missive/missive/ilp/internal/wire"
	"github.com/missive/missive/ilp/ledger"
)

func TestBadConfigurations(t *testing.T) {
	for cause, spoil := range map[string]func(*ledger.Config){
		"needs a database": func(c *ledger.Config) { c.Database = "" },
		"ends in a dot":    func(c *ledger.Config) { c.Prefix = "example.red" },
		"begins with":      func(c *ledger.Config) { c.Prefix = "red." },
		"such as USD":      func(c *ledger.Config) { c.Currency = "$" },
		"scale":            func(c *ledger.Config) { c.Scale = 19 },
		"account name":     func(c *ledger.Config) { c.Connectors = []string{"example.red.connie"} },
		"needs a password": func(c *ledger.Config) { c.AdminPassword = "" },
	} {
		config := ledger.Config{Database: dbtest.SQLite(t), Prefix: "example.red.", Currency: "USD", AdminPassword: "x"}
		spoil(&config)
		if _, err := ledger.Open(t.Context(), config); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}

// The requests are spelled out, because clients of every release send these bytes.
func TestTheNativeProtocol(t *testing.T) {
	l, node := ilptest.Start(t, ledger.Config{}), ilptest.Node(t)
	l.Account("alice", "5")
	session, err := wire.Login.Call(t.Context(), node, l.Addr, "", wire.Credentials{Name: "alice", Password: ilptest.Password})
	ilptest.Check(t, err)
	as := func(body string) string { return `{"token":"` + session.Token + `","later":1,"body":` + body + `}` }
	const id = `"3a2a1d9e-8640-4d2d-b06c-84f2cd613204"`
	const transfer = `{"id":` + id + `,"from":"example.red.alice","to":"example.red.admin","amount":"2","condition":"Zmh6rfhivXdsj8GLjp-OIAiXFIVu4jOzkCpZHQ1fKSU"`
	for _, c := range [][3]string{
		{"info", `{}`, `{"result":{"prefix":"example.red.","currency":"USD","scale":2,"connectors":[]}}`},
		{"login", `{"body":{"name":"alice","password":"` + ilptest.Password + `"}}`, `"address":"example.red.alice"`},
		{"prepare", `{"body":` + transfer + `}}`, string(ilp.ErrUnauthorized)},
		{"prepare", `{"body":`, string(ilp.ErrInvalidBody)},
		{"prepare", as(strings.Repeat(" ", 2*jsonx.MaxBody) + transfer + "}"), string(ilp.ErrTooLarge)},
		{"prepare", as(transfer + "}"), `{"result":` + transfer + `,"state":"prepared","prepared_at":`},
		{"account", as(`"alice"`), `{"result":{"name":"alice","balance":"3","held":"2","minimum":"0"}}`},
		{"fulfill", as(`{"id":` + id + `,"fulfillment":"` + strings.Repeat("A", 43) + `","data":"AQID"}`), `"fulfillment_data":"AQID"`},
		{"events", as(`{"after":1}`), `{"result":{"events":[{"cursor":2,"transfer":` + transfer + `,"state":"executed"`},
		{"transfers", as(`{"account":"alice","state":"executed","direction":"outgoing","since":"2020-01-02T03:04:05Z","limit":1}`), `{"result":{"transfers":[` + transfer},
		{"post", as(`{"id":"1","to":"example.red.alice","from":"example.red.admin","type":"x"}`), `{"error":{"id":"InvalidBodyError","message":"alice may not`},
		{"listen", as(`{"address":"example.red.admin","inbox":"x","encoding":"json"}`), string(ilp.ErrInvalidBody)},
	} {
		reply, err := node.Request(t.Context(), l.Addr, "/ilp/ledger/1/"+c[0], []byte(c[1]))
		if !strings.Contains(string(reply), c[2]) {
			t.Errorf("%s %.200s got %s, %v", c[0], c[1], reply, err)
		}
	}
}

// A new peer ID would strand the ledger's clients, and new derived IDs would pay bills twice.
func TestWhatIsDerivedFromADatabaseNeverChanges(t *testing.T) {
	stored, err := os.ReadFile("../internal/books/testdata/v1.db")
	ilptest.Check(t, err)
	file := dbtest.SQLite(t)
	ilptest.Check(t, os.WriteFile(file, stored, 0o600))
	l := ilptest.Start(t, ledger.Config{Database: file})
	if got := l.Addr.ID().String() + " " + l.Admin.DeriveID("invoice 17"); got != "12D3KooWBUyEzyfyVqSm68PQK36t9RMZZWn9BS1JFqQnXBKBJv5Q 865bcaa2-b3b9-54ef-8548-323dc4f239a3" {
		t.Error(got)
	}
}
