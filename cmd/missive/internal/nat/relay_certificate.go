package nat

// Keeping the relay's certificate current, wherever it comes from.

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/acme"

	"github.com/missive/missive/cmd/missive/internal/terminal"
	"github.com/missive/missive/internal/wire/fault"
)

const (
	certificatePoll = time.Second
	// firstCertificateWait is how long a handshake waits for a certificate that is being issued.
	firstCertificateWait = 10 * time.Second
	maxReport            = 1000 // bytes of a failure's text
)

var errNoCertificate = errors.New("there is no certificate yet")

// A certificateKeeper serves the last good certificate that its source gave, and says what changes.
type certificateKeeper struct {
	domain string
	// load is the source. After a failure it is left alone for pause.
	load func() (_ *tls.Certificate, pause time.Duration, _ error)
	// answerChallenge, if set, takes the handshakes by which an ACME server checks the domain.
	answerChallenge func(*tls.ClientHelloInfo) (*tls.Certificate, error)

	current atomic.Pointer[tls.Certificate]
	tried   chan struct{} // closed once keep has called load
	failing bool          // the last load gave no good certificate; only keep uses it

	mu         sync.Mutex
	stderr     io.Writer
	lastReport string
}

func newCertificateKeeper(stderr io.Writer, domain string) *certificateKeeper {
	return &certificateKeeper{domain: domain, stderr: stderr, tried: make(chan struct{})}
}

// keep asks the source again and again, until ctx ends.
func (k *certificateKeeper) keep(ctx context.Context) {
	pause := k.refresh()
	close(k.tried)
	for {
		select {
		case <-time.After(max(pause, certificatePoll)):
			pause = k.refresh()
		case <-ctx.Done():
			return
		}
	}
}

func (k *certificateKeeper) refresh() (pause time.Duration) {
	next, pause, err := k.load()
	if err == nil {
		err = checkCertificate(next.Leaf, k.domain)
	}
	switch last := k.current.Load(); {
	case err != nil && k.check() == nil:
		k.reportf("Keeping the certificate in use: %v", err)
	case err != nil:
		k.reportf("No valid certificate for %s: %v", k.domain, err)
	default:
		k.current.Store(next)
		if last == nil || !last.Leaf.Equal(next.Leaf) || k.failing {
			k.reportf("Serving a certificate for %s, valid until %s.", k.domain, formatDate(next.Leaf.NotAfter))
		}
	}
	k.failing = err != nil
	return pause
}

// reportf prints a line, unless that would repeat the last. It may hold a server's text.
func (k *certificateKeeper) reportf(format string, args ...any) {
	line := fault.ClipText(fmt.Sprintf(format, args...), maxReport)
	k.mu.Lock()
	defer k.mu.Unlock()
	if line != k.lastReport {
		k.lastReport = line
		fmt.Fprintln(k.stderr, terminal.Printable(strings.ReplaceAll(line, "\n", " ")))
	}
}

// check says why peers would refuse the certificate in use.
func (k *certificateKeeper) check() error {
	current := k.current.Load()
	if current == nil {
		return errNoCertificate
	}
	return checkCertificate(current.Leaf, k.domain)
}

func checkCertificate(leaf *x509.Certificate, domain string) error {
	switch now := time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("the certificate expired on %s", formatDate(leaf.NotAfter))
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("the certificate is not valid before %s", formatDate(leaf.NotBefore))
	}
	return leaf.VerifyHostname(domain)
}

func formatDate(t time.Time) string { return t.UTC().Format("2006-01-02 15:04 MST") }

func (k *certificateKeeper) tlsConfig() *tls.Config {
	config := &tls.Config{GetCertificate: k.certificateFor}
	if k.answerChallenge != nil {
		config.NextProtos = []string{acme.ALPNProto}
	}
	return config
}

// certificateFor never calls load, so no stranger's handshake can have a certificate ordered.
func (k *certificateKeeper) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if k.answerChallenge != nil && slices.Equal(hello.SupportedProtos, []string{acme.ALPNProto}) {
		return k.answerChallenge(hello)
	}
	select {
	case <-k.tried:
	case <-hello.Context().Done():
	case <-time.After(firstCertificateWait):
	}
	if current := k.current.Load(); current != nil {
		return current, nil
	}
	return nil, errNoCertificate
}
