package interledger

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/pasted"
)

func (f *ledgerFlags) listen() (listener net.Listener, scheme string, err error) {
	addr, err := net.ResolveTCPAddr("tcp", f.http)
	if err != nil || f.http == "" {
		return nil, "", cli.Usagef("--http %q is not a HOST:PORT such as 127.0.0.1:3000", f.http)
	}
	if f.certFile == "" {
		if !addr.IP.IsLoopback() && !f.insecure {
			return nil, "", cli.Usagef("--http %s is beyond loopback, where passwords need TLS: give --tls-cert and --tls-key, or --insecure", f.http)
		}
		listener, err = net.Listen("tcp", addr.String())
		return listener, "http://", err
	}
	certificate, err := loadCertificate(f.certFile, f.keyFile)
	if err != nil {
		return nil, "", fmt.Errorf("the TLS certificate: %w", err)
	}
	listener, err = tls.Listen("tcp", addr.String(), &tls.Config{Certificates: []tls.Certificate{certificate}})
	return listener, "https://", err
}

func loadCertificate(certFile, keyFile string) (tls.Certificate, error) {
	certificate, certErr := readText(certFile)
	key, keyErr := readText(keyFile)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(certificate, key)
}

func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(pasted.NewReader(f))
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 16 << 10,
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}
