package cli

import (
	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/missive/missive"
	"github.com/missive/missive/transport/webtransport"
)

// addWebTransport lets a node listen on and dial such addresses. The transport needs the node's key.
func addWebTransport(config *missive.Config) (err error) {
	if config.Key == nil {
		config.Key, _, err = crypto.GenerateEd25519Key(nil)
	}
	config.Transports = append(config.Transports, webtransport.New(webtransport.Config{Key: config.Key}))
	return err
}
