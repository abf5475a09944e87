package mesh_test

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/missive/missive"
	"github.com/missive/missive/mesh"
	"github.com/missive/missive/mesh/internal/wire"
)

func TestSecretAdmits(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		secret := mesh.NewSecret()
		copied, err := mesh.ParseSecret("\ufeff \"" + strings.ToUpper(secret.Text()) + "\"\r\n")
		c.must(err)
		seed, open := c.add(mesh.Config{Secret: secret}), c.add(mesh.Config{})
		c.join(c.add(mesh.Config{Secret: copied}), seed)
		c.wantError(c.add(mesh.Config{Secret: mesh.NewSecret()}).Join(c.Context(), seed.node.Addr()), missive.ErrNotAdmitted, "secret")
		c.wantError(open.Join(c.Context(), seed.node.Addr()), missive.ErrNotAdmitted, "secret")
		c.wantError(seed.Join(c.Context(), open.node.Addr()), missive.ErrNotAdmitted, "secret")
		c.wantError(c.add(mesh.Config{Secret: secret, Name: "other"}).Join(c.Context(), seed.node.Addr()), missive.ErrUnsupported, `no mesh named "other"`)
		if s := seed.Stats(); s.Members != 2 || s.Drops["not_admitted"] < 2 {
			c.Fatal(s)
		}
	})
}

func TestSecretIsNotAPasswordAndDoesNotPrint(t *testing.T) {
	for _, text := range []string{"", "correct horse battery staple", strings.Repeat("ab", 31), strings.Repeat("ab", 33)} {
		if _, err := mesh.ParseSecret(text); err == nil {
			t.Errorf("%q is a secret", text)
		}
	}
	config := mesh.Config{Secret: mesh.NewSecret()}
	key, _ := hex.DecodeString(config.Secret.Text())
	for _, verb := range []string{"%v", "%+v", "%x", "%s"} {
		if printed := fmt.Sprintf(verb, config); strings.Contains(printed, fmt.Sprintf(verb, key)) {
			t.Error(printed)
		}
	}
}

func TestProofIsOfNoUseToItsHearer(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		config := mesh.Config{Secret: mesh.NewSecret()}
		alice, bob, stranger := c.add(config), c.add(config), c.newNode(c.net.Host(), c.newKey())
		hellos := make(chan *wire.Frame, 100)
		stranger.HandleStream(protocol, func(_ context.Context, s *missive.Stream) error {
			hello := (&raw{cluster: c}).attach(s).read()
			hellos <- hello
			_, err := s.Write(wire.Append(nil, hello)) // her own proof back
			return err
		})
		c.wantError(alice.Join(c.Context(), stranger.Addr()), nil, "did not prove")
		hello := <-hellos
		if proof := hello.GetHello().GetProof(); len(proof) != 32 || strings.Contains(hex.EncodeToString(wire.Append(nil, hello)), config.Secret.Text()) {
			c.Fatalf("the hello is %v", hello)
		}
		// Even with her key, it is good on no other connection.
		for _, node := range []*missive.Node{stranger, c.newNode(c.net.Host(), alice.node.Key())} {
			s, err := node.OpenStream(c.Context(), bob.node.Addr(), protocol)
			c.must(err)
			r := (&raw{cluster: c}).attach(s)
			r.write(hello)
			if answer := r.read().GetHello(); answer.GetRefusal() != wire.Hello_NOT_ADMITTED || len(answer.GetProof()) > 0 {
				c.Fatalf("the answer is %v", answer)
			}
		}
	})
}

func TestAllowList(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		lax, outsider := c.add(fixed), c.add(fixed)
		strict := c.add(mesh.Config{Admit: missive.AllowOnly(lax.id)})
		c.wantError(outsider.Join(c.Context(), strict.node.Addr()), missive.ErrNotAdmitted, "allow list")
		c.wantError(strict.Join(c.Context(), outsider.node.Addr()), nil, "does not admit")
		c.join(lax, strict, outsider)
		c.must(outsider.channel.Broadcast(c.Context(), []byte("through another")))
		time.Sleep(time.Second)
		if strict.Stats().Members != 2 || len(strict.letters()) > 0 || len(lax.letters()) != 1 {
			c.Fatal(strict.Stats(), strict.letters())
		}
	})
}

func TestSilentDialerIsLetGo(t *testing.T) {
	simulate(t, clean, func(c *cluster) {
		s, err := c.newNode(c.net.Host(), c.newKey()).OpenStream(c.Context(), c.add(fixed).node.Addr(), protocol)
		c.must(err)
		s.SetDeadline(time.Now().Add(20 * time.Second))
		_, err = io.ReadAll(s)
		c.wantError(err, missive.ErrReset, "hello")
	})
}
