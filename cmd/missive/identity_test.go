package main

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/encoding/unicode"

	"github.com/missive/missive/cmd/missive/internal/cli"
	"github.com/missive/missive/cmd/missive/internal/clitest"
	"github.com/missive/missive/internal/base/keyfile"
)

func TestKeyIsCreatedOnceAndPrivately(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new.key")
	first := clitest.Execute(t, "", "id", "--key", path).Exits(0)
	key := clitest.Must(crypto.UnmarshalPrivateKey(clitest.Must(os.ReadFile(path))))
	want := clitest.Must(peer.IDFromPrivateKey(key)).String()
	if again := clitest.Execute(t, "", "id", "--key", path).Exits(0); first != want+"\n" || again != first {
		t.Errorf("got %q and %q, want %s", first, again, want)
	}
	if mode := clitest.Must(os.Stat(path)).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("the mode is %v", mode)
	}
	if addr := clitest.Execute(t, "", "listen", "--key", path).Address(); !strings.HasSuffix(addr, want) {
		t.Errorf("the listener is %s, want %s", addr, want)
	}
}

func TestKeysAsPeopleSaveThem(t *testing.T) {
	for _, kind := range crypto.KeyTypes {
		key, _, err := crypto.GenerateKeyPair(kind, 2048)
		if err != nil {
			t.Fatal(err)
		}
		raw := clitest.Must(crypto.MarshalPrivateKey(key))
		text := base64.StdEncoding.EncodeToString(raw)
		for name, content := range map[string]string{
			"binary":           string(raw),
			"binary, newline":  string(raw) + "\n",
			"binary, CRLF":     string(raw) + "\r\n",
			"base64":           text,
			"wrapped":          text[:20] + "\r\n" + text[20:] + "\r\n",
			"BOM and quotes":   "\ufeff \"" + text + "\"\n",
			"URL-safe":         base64.RawURLEncoding.EncodeToString(raw),
			"UTF-16":           clitest.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text + "\r\n")),
			"hex":              "0x" + hex.EncodeToString(raw) + "\n",
			"hex, in capitals": strings.ToUpper(hex.EncodeToString(raw)),
		} {
			if got, _, err := keyfile.LoadOrCreate(clitest.TempFile(t, content)); err != nil || !got.Equals(key) {
				t.Errorf("key type %d, %s: wrong key, or %v", kind, name, err)
			}
		}
	}
}

func TestBadKeysNameTheirCauseAndAreLeftAlone(t *testing.T) {
	key, public, _ := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	raw := clitest.Must(crypto.MarshalPrivateKey(key))
	damaged := bytes.Clone(raw)
	damaged[10]++
	for content, cause := range map[string]string{
		"":                            "empty",
		"\r\n":                        "empty",
		"-----BEGIN PRIVATE KEY-----": "PEM",
		"hello":                       "not a whole libp2p",
		string(raw[:50]):              "not a whole libp2p",
		string(damaged):               "damaged",
		strings.Repeat("a", 1<<20):    "too large",

		string(clitest.Must(crypto.MarshalPublicKey(public))): "public key",
	} {
		path := clitest.TempFile(t, content)
		clitest.Execute(t, "", "id", "--key", path).Exits(cli.ExitFailure, path, cause)
		if string(clitest.Must(os.ReadFile(path))) != content {
			t.Errorf("a file that was %s has changed", cause)
		}
	}
	dir := t.TempDir()
	clitest.Execute(t, "", "id", "--key", dir).Exits(cli.ExitFailure, dir)
	clitest.Execute(t, "", "id", "--key", filepath.Join(dir, "no", "key")).Exits(cli.ExitFailure, "cannot create")
}
