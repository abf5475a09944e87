package noise

import (
	"crypto/rand"
	"encoding/binary"
	"sync"

	"github.com/missive/missive/route"
)

// A connTable finds datagram connections by what their packets carry. It is safe for concurrent use.
type connTable struct {
	mu      sync.RWMutex
	byID    map[uint64]*route.Conn
	byToken map[token]*route.Conn // by the peer's reset token, and by the hello that was accepted
}

func (t *connTable) withID(id uint64) *route.Conn {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

func (t *connTable) withToken(token token) *route.Conn {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byToken[token]
}

// add gives c an id that no other connection has.
func (t *connTable) add(c *route.Conn) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		var random [idSize]byte
		rand.Read(random[:])
		if id := binary.BigEndian.Uint64(random[:]); t.byID[id] == nil {
			t.byID[id] = c
			return id
		}
	}
}

// addToken makes token lead to c, unless another connection has it.
func (t *connTable) addToken(token token, c *route.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byToken[token] == nil {
		t.byToken[token] = c
	}
}

func (t *connTable) remove(c *route.Conn, id uint64, tokens ...token) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, id)
	for _, token := range tokens {
		if t.byToken[token] == c {
			delete(t.byToken, token)
		}
	}
}
