package autonat

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/missive/missive"
	"github.com/missive/missive/internal/hostbridge"
)

const (
	source = "autonat"
	// The node asks again after recheckPause, or after retryPause if nobody has answered.
	recheckPause, retryPause = 15 * time.Minute, time.Minute
)

// Announce is [Client.Check] at the first of the servers that answers, and adds the reachable addresses to
// the node's. Whatever it returns, it asks again every 15 minutes and when the node's addresses change, until
// stop is called or the node closes. Ctx bounds only the first answer.
func (c *Client) Announce(ctx context.Context, servers ...missive.Addr) (first []Result, stop func(), err error) {
	servers = slices.Clone(servers)
	host := hostbridge.Of(c.node)
	_, changed := host.DirectAddrs()
	first, err = c.announceOnce(ctx, servers)
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var following sync.WaitGroup
	failed := err != nil
	following.Go(func() { c.follow(ctx, servers, changed, failed) })
	return first, func() {
		cancel()
		following.Wait()
		host.SetExternalAddrs(source, nil)
	}, err
}

// follow asks again and again, until ctx ends or the node closes.
func (c *Client) follow(ctx context.Context, servers []missive.Addr, changed <-chan struct{}, failed bool) {
	host := hostbridge.Of(c.node)
	for {
		pause, moved := recheckPause, false
		if failed {
			pause = retryPause
		}
		select {
		case <-time.After(pause):
		case <-changed:
			_, changed = host.DirectAddrs()
			moved = true
		case <-host.Closing():
			return
		case <-ctx.Done():
			return
		}
		_, err := c.announceOnce(ctx, servers)
		failed = err != nil
		if failed && moved {
			host.SetExternalAddrs(source, nil)
		}
	}
}

// announceOnce leaves the node's addresses as they are if no server answers.
func (c *Client) announceOnce(ctx context.Context, servers []missive.Addr) ([]Result, error) {
	if len(servers) == 0 {
		return nil, errors.New("there is no peer to ask which addresses are public")
	}
	var errs []error
	for _, server := range servers {
		results, err := c.Check(ctx, server)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		var public []ma.Multiaddr
		for _, r := range results {
			if r.Reachable {
				public = append(public, r.Addr)
			}
		}
		hostbridge.Of(c.node).SetExternalAddrs(source, public)
		return results, nil
	}
	err := errors.Join(errs...)
	hostbridge.Of(c.node).Logger().Debug("no peer said which addresses are public", "error", err)
	return nil, err
}
