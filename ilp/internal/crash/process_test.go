//go:build unix

package crash

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/ilp"
	"github.com/missive/missive/ilp/client"
	"github.com/missive/missive/ilp/connector"
	"github.com/missive/missive/ilp/internal/ilptest"
	"github.com/missive/missive/ilp/ledger"
)

const roleVar = "MISSIVE_TEST_ROLE"

// A role is what the test binary does when it is a child: serve a ledger, or connect two.
type role struct {
	Database, Prefix, Listen string
	MaxFileSize              int
	Ledgers                  []string
}

func TestMain(m *testing.M) {
	var r role
	if json.Unmarshal([]byte(os.Getenv(roleVar)), &r) != nil {
		os.Exit(m.Run())
	}
	if r.Database != "" {
		r.serveLedger()
	} else {
		r.connect()
	}
	io.Copy(io.Discard, os.Stdin) // ends with the parent, should that die first
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (r role) serveLedger() {
	l := must(ledger.Open(context.Background(), ledger.Config{Database: r.Database, Prefix: r.Prefix, Currency: "USD", AdminPassword: ilptest.Password}))
	if r.MaxFileSize > 0 {
		var limit syscall.Rlimit
		must(0, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
		must(fmt.Sscan(fmt.Sprint(r.MaxFileSize), &limit.Cur)) // its type differs between systems
		must(0, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &limit))
	}
	node := must(missive.New(missive.Config{Listen: []string{r.Listen}, Key: l.Key()}))
	l.Serve(node)
	fmt.Println(node.Addr())
}

func (r role) connect() {
	ctx, node := context.Background(), must(missive.New(missive.Config{}))
	config := connector.Config{MaxHold: time.Hour}
	for _, addr := range r.Ledgers {
		config.Ledgers = append(config.Ledgers, must(client.Dial(ctx, node, must(missive.ParseAddr(addr)), "connie", ilptest.Password)))
	}
	must(connector.Start(ctx, config))
	fmt.Println("ready")
}

type process struct {
	role
	t    *testing.T
	cmd  *exec.Cmd
	addr string
	node *missive.Node // for its clients
}

func spawn(t *testing.T, r role) *process {
	r.Listen = ilptest.LastingAddr(t)
	p := &process{role: r, t: t, node: ilptest.Node(t)}
	p.start()
	t.Cleanup(p.kill)
	return p
}

func (p *process) start() {
	p.t.Helper()
	p.cmd = exec.Command(must(os.Executable()))
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), roleVar+"="+string(must(json.Marshal(p.role)))), os.Stderr
	must(p.cmd.StdinPipe())
	out := must(p.cmd.StdoutPipe())
	ilptest.Check(p.t, p.cmd.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	ilptest.Check(p.t, err)
	p.addr = strings.TrimSpace(line)
}

// kill sends SIGKILL.
func (p *process) kill() {
	p.cmd.Process.Kill()
	p.cmd.Wait()
}

func (p *process) dial(name string) *client.Client {
	p.t.Helper()
	c, err := client.Dial(p.t.Context(), p.node, must(missive.ParseAddr(p.addr)), name, ilptest.Password)
	ilptest.Check(p.t, err)
	return c
}

func (p *process) account(name string, balance ilp.Amount) *client.Client {
	p.t.Helper()
	_, err := p.dial("admin").PutAccount(p.t.Context(), ilp.AccountChange{Name: name, Password: ilptest.Password, Balance: balance})
	ilptest.Check(p.t, err)
	return p.dial(name)
}
