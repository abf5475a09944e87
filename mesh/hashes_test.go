package mesh

import (
	"encoding/hex"
	"testing"
)

// The figures were worked out apart from this package, by what mesh.proto says.
func TestHashesKeepTheirBytes(t *testing.T) {
	secret, err := ParseSecret("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f")
	if err != nil {
		t.Fatal(err)
	}
	proof, err := secret.prove("/missive/mesh/1/default", "\x00\x04\x08\x01\x12\x00", []byte("binding"))
	if got := hex.EncodeToString(proof); err != nil || got != "23119260b3db8df3fef60bce9d7d6f4b3d2082f0775daa37d7e2f18aab08de14" {
		t.Errorf("the proof is %s: %v", got, err)
	}
	for _, parts := range [][][]byte{{{'a'}, {'b'}}, {{'b'}, {'a'}}} {
		if got := hex.EncodeToString(digest(parts)); got != "18d79cb747ea174c59f3a3b41768672526d56fecc58360a99d283d0f9b0a3cc0" {
			t.Errorf("the digest of %q is %s", parts, got)
		}
	}
}
