package wire

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
)

// These are the fields that a link between two peers, in package mesh's test, does not show.
func TestFramesKeepTheirBytes(t *testing.T) {
	for golden, f := range map[string]*Frame{
		"0f 0a0d 0a0170 1005 1801 2002 2a026162": {Kind: &Frame_Hello{&Hello{
			Proof: []byte("p"), Incarnation: 5, Needed: true, Refusal: Hello_FULL, Referrals: []string{"ab"},
		}}},
		"04 0a02 2001": {Kind: &Frame_Hello{&Hello{Refusal: Hello_NOT_ADMITTED}}},
		"04 0a02 2003": {Kind: &Frame_Hello{&Hello{Refusal: Hello_DUPLICATE}}},
		"27 1225 1210 0100000000000000 0200000000000000 1a08 0300000000000000 21 0000000000000000": {Kind: &Frame_Topology{&Topology{
			Offers: []uint64{1, 2}, Wants: []uint64{3}, Digest: new(uint64(0)),
		}}},
		"0a 7803 2206 0a0163 120170": {Hops: 3, Kind: &Frame_Gossip{&Gossip{Channel: "c", Payload: []byte("p")}}},
	} {
		want, _ := hex.DecodeString(strings.ReplaceAll(golden, " ", ""))
		if got := Append(nil, f); !bytes.Equal(got, want) {
			t.Errorf("wrote %x, want %s", got, golden)
		}
		if got, err := Read(bufio.NewReader(bytes.NewReader(want)), MaxFrame); err != nil || !proto.Equal(got, f) {
			t.Errorf("read %s as %v: %v", golden, got, err)
		}
	}
}
