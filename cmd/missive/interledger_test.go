package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/ilp"
)

const adminPasswordVar, passwordVar = "MISSIVE_ADMIN_PASSWORD", "MISSIVE_PASSWORD"

// ledgerArgs describes a ledger on a free loopback port.
func ledgerArgs(t *testing.T, currency string, more ...string) []string {
	if !slices.Contains(more, "--http") {
		more = append(more, "--http", "127.0.0.1:0")
	}
	return append([]string{
		"ledger", "--db", filepath.Join(t.TempDir(), "ledger.db"),
		"--prefix", "example." + currency + ".", "--currency", currency, "--connector", "connie",
	}, more...)
}

// startLedger returns the URL and the Missive address that the ledger prints.
func startLedger(t *testing.T, currency string, more ...string) (url, addr string) {
	lines := strings.Fields(clitest.Start(t, nil, nil, ledgerArgs(t, currency, more...)...).Stdout.Await(t, "/p2p/"))
	return lines[0], lines[1]
}

func TestFromEurosToDollars(t *testing.T) {
	t.Setenv(adminPasswordVar, "root")
	t.Setenv(passwordVar, "shared")
	eur, _ := startLedger(t, "eur")
	_, usd := startLedger(t, "usd")
	places := strings.NewReplacer("EUR_LEDGER", "--ledger "+eur, "USD_LEDGER", "--ledger "+usd)
	begin := func(line string) *clitest.Invocation {
		return clitest.Start(t, nil, nil, strings.Fields(places.Replace(line))...)
	}
	prints := func(line, want string) {
		t.Helper()
		if got := begin(line).Exits(0); !strings.Contains(got, want) {
			t.Fatalf("missive %s printed %q, want %q", line, got, want)
		}
	}
	prints("account create alice EUR_LEDGER --balance 100", "example.eur.alice has 100 EUR")
	prints("account create connie EUR_LEDGER", "has 0 EUR")
	prints("account create connie USD_LEDGER --balance 1000", "has 1000 USD")
	prints("account create bob USD_LEDGER", "has 0 USD")
	begin("account create alice EUR_LEDGER --balance 5").Exits(cli.ExitFailure, "already exists")
	begin("account change alicia EUR_LEDGER --balance 5").Exits(cli.ExitFailure, "does not exist")

	const alice = " EUR_LEDGER --account alice "
	begin("quote"+alice+"--to example.usd.bob --amount 10").Exits(cli.ExitFailure, "not listening")
	begin("connector EUR_LEDGER USD_LEDGER --account connie --window 0").Exits(cli.ExitUsage, "above zero")
	begin("connector EUR_LEDGER USD_LEDGER --account connie --spread=").Exits(cli.ExitUsage, "--spread is empty")
	connector := begin("connector EUR_LEDGER USD_LEDGER --account connie --rate EUR/USD=1.10 --max-hold 1m")
	connector.Stdout.Await(t, "Connecting")
	prints("quote"+alice+"--to example.usd.bob --amount 10", "9.11 EUR to example.eur.connie delivers 10 to example.usd.bob")

	receiver := begin("receive USD_LEDGER --account bob --amount 10")
	bill := receiver.Stdout.Await(t, "\n") + "--expiry 1m"
	begin("pay"+alice+"--to example.usd.bob --amount 10").Exits(cli.ExitUsage, "--condition")
	begin("pay"+alice+bill+" --max 9.10").Exits(cli.ExitFailure, "would cost 9.11 EUR")
	begin("pay"+alice+strings.Replace(bill, "--amount 10", "--amount 9", 1)).Exits(cli.ExitFailure, "less than the 10 due")
	begin("pay"+alice+strings.Replace(bill, "--amount 10", "--amount 10,00", 1)).Exits(cli.ExitFailure, "such as 10.50")
	begin("pay"+alice+"--max 1 "+bill+" --max 1000").Exits(cli.ExitUsage, "already given")
	prints("pay"+alice+bill, "Paid 9.11 EUR")
	if got := receiver.Exits(0); !strings.Contains(got, "Received 10 USD") {
		t.Errorf("the receiver printed %q", got)
	}
	prints("pay"+alice+bill, "Already paid 9.11 EUR")
	prints("pay"+alice+"--to example.eur.connie --amount “0.89”\u200b", "Paid 0.89 EUR")
	prints("balance"+alice, "90 EUR")

	for _, line := range []string{
		"pay" + alice + "--to example.eur.connie --amount 1.000", "pay" + alice + "--to example.eur.connie --source-amount 1.000",
		"pay" + alice + "--to example.eur.connie --amount 1 --max 1.000", "quote" + alice + "--to example.usd.bob --amount 1.000",
		"receive" + alice + "--amount 1.000", "account change alice EUR_LEDGER --balance 1.000", "account change alice EUR_LEDGER --minimum=-1.000",
	} {
		begin(line).Exits(cli.ExitUsage, "1.000 is ambiguous", "1000")
	}
	prints("quote"+alice+"--to example.usd.bob --amount 0.100", "0.1 EUR")
	for _, mark := range []string{"\ufeff", "\xff\xfe"} { // of UTF-8, and what a shell leaves of UTF-16
		prints("pay"+alice+mark+bill, "Already paid")
	}
	shouted := strings.ToUpper(strings.Replace(eur, "127.0.0.1", "localhost", 1)) + "/"
	clitest.Execute(t, "", "quote", "--ledger", shouted, "--account", "alice", "--to", "example.usd.bob", "--amount", "1", "--expiry", "30s\r", "--verbose\r").Exits(0)

	states := func(flags string) string {
		var found []string
		for line := range strings.Lines(begin("transfers" + alice + "--json " + flags).Exits(0)) {
			var transfer ilp.Transfer
			if err := json.Unmarshal([]byte(line), &transfer); err != nil {
				t.Fatal(err)
			}
			found = append(found, string(transfer.Amount)+" "+string(transfer.State))
		}
		return strings.Join(found, ", ")
	}
	first := begin("transfers" + alice + "--limit 1")
	newest := strings.Fields(first.Exits(0, "go on with --after"))[7]
	for flags, want := range map[string]string{
		"--limit 0 --since 2020-01-02":        "0.89 executed, 9.11 executed, 8.2 rejected",
		"--admin --since 1h --state Rejected": "8.2 rejected",
		"--limit 1 --after " + newest:         "9.11 executed",
		"--id " + newest:                      "0.89 executed",
		"--direction incoming":                "",
		"--until 2020-01-02T03:04:05+0100":    "",
	} {
		if got := states(flags); got != want {
			t.Errorf("transfers %s lists %q, want %q", flags, got, want)
		}
	}
	begin("transfers"+alice+"--since 01/02/2030").Exits(cli.ExitUsage, "2030-01-02")
	prints("account list USD_LEDGER", "990")
	connector.Stop()

	t.Setenv(passwordVar, "wrong")
	begin("balance"+alice).Exits(cli.ExitFailure, "wrong account name or password")
	prints("account change alice EUR_LEDGER --reset-password", "has 90 EUR")
	prints("balance"+alice, "90 EUR")
}

func TestALedgerKeepsItsIDAcrossARestart(t *testing.T) {
	t.Setenv(adminPasswordVar, "root")
	args := ledgerArgs(t, "usd")
	run := func() string {
		ledger := clitest.Start(t, nil, nil, args...)
		defer ledger.Stop()
		_, id, _ := strings.Cut(ledger.Stdout.Await(t, "/p2p/"), "/p2p/")
		return id
	}
	if first, second := run(), run(); first != second {
		t.Errorf("%q became %q", first, second)
	}
}

func TestALedgerHasNoUnsafeDefaults(t *testing.T) {
	t.Setenv(adminPasswordVar, "")
	clitest.Execute(t, "", ledgerArgs(t, "usd")...).Exits(cli.ExitUsage, adminPasswordVar)
	t.Setenv(adminPasswordVar, "root\r")
	clitest.Execute(t, "", ledgerArgs(t, "usd")...).Exits(cli.ExitUsage, "line ending")
	t.Setenv(adminPasswordVar, "root")
	for _, addr := range []string{":0", "0.0.0.0:0"} {
		clitest.Execute(t, "", ledgerArgs(t, "usd", "--http", addr)...).Exits(cli.ExitUsage, "--insecure")
	}
	clitest.Execute(t, "", ledgerArgs(t, "usd", "--http", "3000")...).Exits(cli.ExitUsage, "HOST:PORT")
}

func TestALedgerServesTLS(t *testing.T) {
	t.Setenv(adminPasswordVar, "root")
	lender := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer lender.Close()
	certificate := lender.TLS.Certificates[0]
	url, _ := startLedger(t, "usd", "--tls-cert", clitest.TempFile(t, "\ufeff"+pemCertificate(certificate)), "--tls-key", clitest.TempFile(t, pemKey(t, certificate)))
	response, err := lender.Client().Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); !strings.Contains(string(body), `"websocket":"wss://`) {
		t.Errorf("%s answers %s", url, body)
	}
}

func pemCertificate(c tls.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Certificate[0]}))
}

func pemKey(t *testing.T, c tls.Certificate) string {
	der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}))
}

func TestThreeDecimalPlacesWhereALedgerHasThem(t *testing.T) {
	t.Setenv(adminPasswordVar, "root")
	t.Setenv(passwordVar, "root")
	url, _ := startLedger(t, "kwd", "--scale", "3\r")
	got := clitest.Execute(t, "", "quote", "--ledger", url, "--account", "admin", "--to", "example.kwd.bob", "--amount", "1.500").Exits(0)
	if !strings.HasPrefix(got, "1.500 KWD") {
		t.Error(got)
	}
}
