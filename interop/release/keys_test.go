package main

import (
	"encoding/base64"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
)

func saveFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestKeyFiles(t *testing.T) {
	eachRelease(t, func(t *testing.T, old version) {
		parallel(t, "Ed25519", func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "key")
			old.run(t, "id", "--key", path)
			wantSameIdentity(t, old, path)
		})
		// The command reads these kinds, but does not make them.
		for name, kind := range map[string]int{"Secp256k1": crypto.Secp256k1, "ECDSA": crypto.ECDSA, "RSA": crypto.RSA} {
			parallel(t, name, func(t *testing.T) {
				var key []byte
				old.startPeer(t, Settings{}).call("NewKey", kind, &key)
				wantSameIdentity(t, old, saveFile(t, key))
			})
		}
	})
}

// wantSameIdentity checks that a key file gives the id that it gave in a release, and
// that each version can prove that id to the other, as a listener and as a dialer.
func wantSameIdentity(t *testing.T, old version, path string) {
	key, err := os.ReadFile(path)
	check(t, err)
	id := strings.TrimSpace(old.run(t, "id", "--key", path))
	for _, file := range []string{path, saveFile(t, []byte(hex.EncodeToString(key)+"\n")), saveFile(t, []byte(base64.StdEncoding.EncodeToString(key)+"\n"))} {
		if got := present.run(t, "id", "--key", file); got != id+"\n" {
			t.Fatalf("the id was %s, and is now %s", id, got)
		}
	}

	hello := saveFile(t, []byte("hello"))
	listen := []string{"listen", "--echo", "--addr", onUDP, "--addr", onTCP, "--addr", onQUIC}
	for _, v := range [][2]version{{old, present}, {present, old}} {
		holder, other := v[0], v[1]
		keyed, guarded := holder.start(t, append(listen, "--key", path)...), other.start(t, append(listen, "--allow", id)...)
		for addr := range strings.SplitSeq(keyed.address(), ",") {
			if !strings.HasSuffix(addr, "/p2p/"+id) || other.run(t, "request", addr, hello) != "hello" {
				t.Fatalf("%s is not %s, or does not echo", addr, id)
			}
		}
		for addr := range strings.SplitSeq(guarded.address(), ",") {
			if got := holder.run(t, "request", addr, hello, "--key", path); got != "hello" {
				t.Fatalf("%s answered %q", addr, got)
			}
		}
	}

	after, err := os.ReadFile(path)
	check(t, err)
	check(t, wantData(after, key))
}
