package wire

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
)

// A Purpose is what a signature is for. One made for another purpose, or in another
// mesh, does not verify.
type Purpose []byte

// NewPurpose returns the purpose of one kind of body in one mesh.
func NewPurpose(kind, mesh string) Purpose {
	return Purpose("missive mesh " + kind + "\x00" + mesh + "\x00")
}

// Sign encodes and signs body.
func (p Purpose) Sign(key crypto.PrivKey, body proto.Message) (*Signed, error) {
	data, err := proto.Marshal(body)
	if err != nil {
		return nil, err
	}
	signature, err := key.Sign(slices.Concat(p, data))
	return &Signed{Body: data, Signature: signature}, err
}

// A Body names its author by key.
type Body interface {
	proto.Message
	GetKey() []byte
}

// A Claim is a signed body that has been decoded, and not yet checked. Checking is
// costly, so it waits until the body is known to be new.
type Claim struct {
	Author peer.ID
	key    crypto.PubKey
	signed *Signed
}

// Open decodes s into body.
func Open(s *Signed, body Body) (c Claim, err error) {
	if proto.Unmarshal(s.GetBody(), body) != nil {
		return c, ErrMalformed
	}
	c.key, err = crypto.UnmarshalPublicKey(body.GetKey())
	if err != nil {
		return c, ErrMalformed
	}
	c.Author, err = peer.IDFromPublicKey(c.key)
	if err != nil {
		return c, ErrMalformed
	}
	c.signed = s
	return c, nil
}

// Verify checks a signature. A simulation of many peers in one process may replace it
// with one that remembers its answers.
var Verify = crypto.PubKey.Verify

// Check returns ErrForged unless the author signed the body for that purpose.
func (c Claim) Check(p Purpose) error {
	if ok, err := Verify(c.key, slices.Concat(p, c.signed.GetBody()), c.signed.GetSignature()); !ok || err != nil {
		return ErrForged
	}
	return nil
}
