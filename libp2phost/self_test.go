package libp2phost_test

import (
	"testing"
	"testing/synctest"

	"github.com/libp2p/go-libp2p/core/event"

	"github.com/missive/missive"
	"github.com/missive/missive/libp2phost"
	"github.com/missive/missive/missivetest"
)

func TestANewAddressIsAnEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machine := missivetest.NewNetwork(missivetest.Link{}).Host()
		h, _ := onMissive(t, missive.Config{Network: machine, Listen: []string{"/ip4/0.0.0.0/tcp/1"}}, libp2phost.Config{})
		next := watch[event.EvtLocalAddressesUpdated](t, h)
		old := next(nil).Current[0].Address
		machine.Move(nil)
		e := next(nil)
		if len(e.Current) != 1 || e.Current[0].Address.String() != "/ip4/"+machine.IP().String()+"/tcp/1" || len(e.Removed) != 1 || !e.Removed[0].Address.Equal(old) {
			t.Errorf("%+v", e)
		}
	})
}
