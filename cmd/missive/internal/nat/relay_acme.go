package nat

// The relay's certificate, from an ACME server. Package autocert orders and renews it, but keeps
// the causes of most failures to itself, so they are read from its traffic and its cache.

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/acme"
	"golang.org/x/crypto/acme/autocert"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/internal/base/pasted"
)

const (
	// The pause after a failed order doubles from the first of these to the second. That makes five
	// orders in the first hour. Autocert itself tries no sooner than a minute after a failure.
	firstOrderPause, maxOrderPause = 2 * time.Minute, time.Hour

	// Limits of each request.
	acmeTimeout   = 30 * time.Second
	maxACMEAnswer = 1 << 20
)

var acmeDirectories = map[string]string{
	"letsencrypt":         acme.LetsEncryptURL,
	"letsencrypt-staging": "https://acme-staging-v02.api.letsencrypt.org/directory",
}

type acmeFlags struct {
	directory, cache, email string
	acceptTerms             bool
}

func (f *acmeFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.directory, "acme", "", "get a certificate for --domain from this ACME directory `URL`, or letsencrypt or letsencrypt-staging")
	cmd.Flags().StringVar(&f.cache, "acme-cache", "", "keep the ACME account and certificates in `DIR`")
	cmd.Flags().StringVar(&f.email, "acme-email", "", "give the certificate authority this `ADDRESS` to write to")
	cmd.Flags().BoolVar(&f.acceptTerms, "acme-accept-terms", false, "agree to the certificate authority's terms of service")
}

// check returns the directory's URL.
func (f *acmeFlags) check(domain string) (*url.URL, error) {
	text := pasted.Trim(f.directory)
	directory, err := url.Parse(cmp.Or(acmeDirectories[strings.ToLower(text)], text))
	switch {
	case err != nil || directory.Scheme != "https" || directory.Host == "":
		return nil, cli.Usagef("--acme must be letsencrypt, letsencrypt-staging or the https URL of an ACME directory, and not %q", f.directory)
	case !strings.Contains(domain, ".") || net.ParseIP(domain) != nil:
		return nil, cli.Usagef("--acme needs --domain, with a full DNS name that leads to this host")
	case f.cache == "":
		return nil, cli.Usagef("--acme needs --acme-cache DIR, or each start would order a new certificate")
	case !f.acceptTerms:
		return nil, cli.Usagef("--acme needs --acme-accept-terms, by which you agree to the terms of service of %s", directory.Host)
	}
	return directory, nil
}

// keeper contacts nobody; its keep does.
func (f *acmeFlags) keeper(cmd *cobra.Command, domain string) (*certificateKeeper, error) {
	directory, err := f.check(domain)
	if err != nil {
		return nil, err
	}
	// Each directory has a folder, so that a certificate from a trial is not served for ever after.
	cache := autocert.DirCache(filepath.Join(f.cache, url.QueryEscape(directory.Host+directory.Path)))
	if err := cmp.Or(cache.Put(cmd.Context(), "probe", nil), cache.Delete(cmd.Context(), "probe")); err != nil {
		return nil, fmt.Errorf("--acme-cache: %w", err)
	}
	k := newCertificateKeeper(cmd.ErrOrStderr(), domain)
	client := &http.Client{Transport: reportingTransport{k}, Timeout: acmeTimeout}
	manager := &autocert.Manager{
		Client: &acme.Client{DirectoryURL: directory.String(), HTTPClient: client},
		Cache:  reportingCache{cache, k},
		Email:  pasted.Trim(f.email),
		Prompt: func(terms string) bool {
			k.reportf("Accepting the terms of service at %s", terms)
			return true
		},
		HostPolicy: autocert.HostWhitelist(domain),
	}
	k.answerChallenge = manager.GetCertificate
	hello := &tls.ClientHelloInfo{ServerName: domain, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}}
	var pause time.Duration
	k.load = func() (*tls.Certificate, time.Duration, error) {
		certificate, err := manager.GetCertificate(hello)
		if err != nil {
			pause = min(max(2*pause, firstOrderPause), maxOrderPause)
			return nil, pause, fmt.Errorf("%w; trying again in %.0f minutes", err, pause.Minutes())
		}
		return certificate, 0, nil
	}
	return k, nil
}

type reportingCache struct {
	autocert.Cache
	keeper *certificateKeeper
}

func (c reportingCache) Put(ctx context.Context, name string, data []byte) error {
	err := c.Cache.Put(ctx, name, data)
	if err != nil {
		c.keeper.reportf("ACME: cannot write to --acme-cache: %v", err)
	}
	return err
}

type reportingTransport struct{ keeper *certificateKeeper }

func (t reportingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	answer, err := http.DefaultTransport.RoundTrip(request)
	var body []byte
	if err == nil {
		body, err = io.ReadAll(http.MaxBytesReader(nil, answer.Body, maxACMEAnswer))
		_ = answer.Body.Close() // it was only read
	}
	if err != nil {
		t.keeper.reportf("ACME: no answer from %s: %v", request.URL.Host, err)
		return nil, err
	}
	answer.Body = io.NopCloser(bytes.NewReader(body))
	if failure := failureIn(answer, body); failure != "" {
		t.keeper.reportf("ACME: %s says: %s", request.URL.Host, failure)
	}
	return answer, nil
}

// A problem is an ACME server's account of a failure (RFC 8555, section 6.7).
type problem struct{ Type, Detail string }

// failureIn returns what an answer says has gone wrong, with a request, an order or a challenge, or "".
func failureIn(answer *http.Response, body []byte) string {
	var said struct {
		problem
		Error      problem
		Challenges []struct{ Error problem }
	}
	_ = json.Unmarshal(body, &said) // certificates are not JSON
	switch {
	case strings.HasSuffix(said.Type, ":badNonce"): // routine, and repeated at once
		return ""
	case answer.StatusCode >= http.StatusBadRequest:
		return cmp.Or(said.Detail, answer.Status)
	}
	for _, challenge := range said.Challenges {
		if challenge.Error.Detail != "" {
			return "its check of the domain, on port 443, failed: " + challenge.Error.Detail
		}
	}
	return said.Error.Detail
}
