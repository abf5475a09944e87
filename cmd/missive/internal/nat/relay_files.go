package nat

// The relay's certificate, from files.

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/pasted"
)

const maxPEMFile = 1 << 20

var beginCertificate = []byte("BEGIN CERTIFICATE-----")

type certificateFiles struct{ chain, key string }

// keeper fails unless the files are good now. An empty domain means the certificate's first.
func (f certificateFiles) keeper(stderr io.Writer, domain string) (*certificateKeeper, error) {
	if f.chain == "" || f.key == "" {
		return nil, cli.Usagef("--tls-cert and --tls-key each need a file name")
	}
	first, err := f.load()
	if err != nil {
		return nil, err
	}
	domain = cmp.Or(domain, firstName(first.Leaf))
	if domain == "" {
		return nil, fmt.Errorf("%s names no single host: if it has a wildcard give --domain, and otherwise it lacks a subjectAltName", f.chain)
	}
	if err := checkCertificate(first.Leaf, domain); err != nil {
		return nil, fmt.Errorf("%s: %w", f.chain, err)
	}
	k := newCertificateKeeper(stderr, domain)
	k.current.Store(first)
	k.load = func() (*tls.Certificate, time.Duration, error) {
		next, err := f.load()
		return next, 0, err
	}
	return k, nil
}

func (f certificateFiles) load() (*tls.Certificate, error) {
	chain, err := readPEM(f.chain)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert: %w", err)
	}
	key, err := readPEM(f.key)
	if err != nil {
		return nil, fmt.Errorf("--tls-key: %w", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	switch {
	case err != nil && bytes.Contains(key, []byte("ENCRYPTED")):
		err = errors.New("the key needs a passphrase: take that off with openssl pkey")
	case err == nil && len(pair.Certificate) < bytes.Count(chain, beginCertificate): // package pem skips what it cannot read
		err = errors.New("a certificate of the chain is cut short or damaged")
	}
	if err != nil {
		return nil, fmt.Errorf("--tls-cert %s and --tls-key %s: %w", f.chain, f.key, err)
	}
	return &pair, nil
}

func readPEM(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(pasted.NewReader(file), maxPEMFile+1))
	if len(text) > maxPEMFile {
		return nil, fmt.Errorf("%s is over 1 MiB, so it is no certificate or key", path)
	}
	return text, err
}
