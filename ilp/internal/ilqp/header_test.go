package ilqp

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestReadHeader(t *testing.T) {
	long := "example.blue." + strings.Repeat("b", 187)
	packet := "\x01\x81\xd4" + "\x00\x00\x00\x00\x00\x00\x03\xe8" + "\x81\xc8" + long + "\x00\x00"
	for memo, account := range map[string]string{
		`{"ilp_header":{"account":"example.blue.bob","amount":"10","data":{}}}`: "example.blue.bob",
		`{"ilp":"ARsAAAAAAAAD6BBleGFtcGxlLmJsdWUuYm9iAAA"}`:                     "example.blue.bob",
		`{"ilp":"` + base64.StdEncoding.EncodeToString([]byte(packet)) + `"}`:   long,
	} {
		h, err := ReadHeader([]byte(memo))
		if err != nil {
			t.Fatalf("%s: %v", memo, err)
		}
		if order, err := h.Due(2).Compare("10"); string(h.Account) != account || order != 0 || err != nil {
			t.Errorf("%s: %+v", memo, h)
		}
	}
	for _, memo := range []string{`{"ilp":"ARsAAAAA"}`, `{"ilp":"!"}`, `{"ilp_header":{"account":"bob"}}`, `{"ilp_header":7}`} {
		if _, err := ReadHeader([]byte(memo)); err == nil {
			t.Errorf("%s was read", memo)
		}
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add([]byte("\x01\x1b\x00\x00\x00\x00\x00\x00\x03\xe8\x10example.blue.bob\x00\x00"))
	f.Fuzz(func(t *testing.T, packet []byte) {
		h, err := ReadHeader([]byte(`{"ilp":"` + base64.RawURLEncoding.EncodeToString(packet) + `"}`))
		if err == nil && h != nil && !strings.Contains(string(packet), string(h.Account)) {
			t.Fatalf("%q is not in %q", h.Account, packet)
		}
	})
}
