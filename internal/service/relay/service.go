package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/record"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/missive/missive/internal/base/drop"
	"github.com/missive/missive/internal/base/netaddr"
	"github.com/missive/missive/internal/session"
	"github.com/missive/missive/internal/wire"
	"github.com/missive/missive/internal/wire/delimited"
	"github.com/missive/missive/route"
)

const (
	reservationLife = time.Hour
	maxAddrsListed  = 16
)

// Limits is missive.RelayLimits.
type Limits struct {
	Reservations, ReservationsPerSource int
	Circuits, CircuitsPerPeer           int
	Duration                            time.Duration
	Bytes                               int64
}

// A ServiceHost is what a Service needs of its node.
type ServiceHost interface {
	ID() peer.ID
	// Addrs returns the addresses that the node announces.
	Addrs() []ma.Multiaddr
	// Direct returns a peer's session that goes through no relay, or nil.
	Direct(peer.ID) session.Session
	HandshakeTimeout() time.Duration
	// Drop counts a refusal, or a circuit that has reached a limit.
	Drop(reason string)
	Logger() *slog.Logger
}

// A Service is a relay. It never dials: a circuit goes only to a peer that has
// reserved and is still connected.
type Service struct {
	host   ServiceHost
	key    crypto.PrivKey
	limits Limits
	limit  *Limit // as it is sent to peers; nil if there is none

	mu           sync.Mutex
	reservations map[peer.ID]reservation
	circuits     int
	circuitsOf   map[peer.ID]int
}

type reservation struct {
	expires time.Time
	source  netip.Prefix
}

// NewService returns a relay that signs its vouchers with key. Limits that are zero get their defaults.
func NewService(host ServiceHost, key crypto.PrivKey, l Limits) (*Service, error) {
	if min(l.Reservations, l.ReservationsPerSource, l.Circuits, l.CircuitsPerPeer) < 0 || l.Duration < 0 || l.Bytes < 0 {
		return nil, fmt.Errorf("a relay limit is negative: %+v", l)
	}
	if l.Duration%time.Second != 0 {
		return nil, fmt.Errorf("a circuit's duration is in whole seconds, and %v is not", l.Duration)
	}
	l.Reservations = cmp.Or(l.Reservations, 1024)
	l.ReservationsPerSource = cmp.Or(l.ReservationsPerSource, 32)
	l.Circuits = cmp.Or(l.Circuits, 1024)
	l.CircuitsPerPeer = cmp.Or(l.CircuitsPerPeer, 64)
	v := &Service{host: host, key: key, limits: l, reservations: map[peer.ID]reservation{}, circuitsOf: map[peer.ID]int{}}
	if l.Duration > 0 || l.Bytes > 0 {
		v.limit = &Limit{Duration: new(uint32(min(l.Duration/time.Second, math.MaxUint32))), Data: new(uint64(l.Bytes))}
	}
	return v, nil
}

// Disconnected must be called for each session that ends. A reservation ends with its
// holder's last connection, as the protocol says.
func (v *Service) Disconnected(id peer.ID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.host.Direct(id) == nil {
		delete(v.reservations, id)
	}
}

// Usage returns how many reservations hold, and how many circuits are open.
func (v *Service) Usage() (reservations, circuits int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	for _, r := range v.reservations {
		if !now.After(r.expires) {
			reservations++
		}
	}
	return reservations, v.circuits
}

// Serve handles a stream of the hop protocol: a reservation or a circuit.
func (v *Service) Serve(ctx context.Context, stream session.Stream) error {
	timeout := v.host.HandshakeTimeout()
	_ = stream.SetDeadline(time.Now().Add(timeout)) // the read reports a failure
	var request Hop
	err := delimited.Read(stream, &request)
	switch {
	case errors.Is(err, route.ErrMalformed):
		return v.refuse(stream, Status_MALFORMED_MESSAGE)
	case err != nil:
		return err
	case netaddr.IsRelayed(stream.Session().Identity().Remote):
		return v.refuse(stream, Status_PERMISSION_DENIED)
	case request.GetType() == Hop_RESERVE:
		return v.reserve(stream)
	case request.GetType() != Hop_CONNECT:
		return v.refuse(stream, Status_UNEXPECTED_MESSAGE)
	}
	target, err := peer.IDFromBytes(request.GetPeer().GetId())
	if err != nil {
		return v.refuse(stream, Status_MALFORMED_MESSAGE)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout/2) // so that the refusal reaches the dialer in time
	defer cancel()
	return v.connect(ctx, stream, target)
}

func (v *Service) refuse(stream session.Stream, status Status) error {
	reason := drop.RelayRefused
	if status == Status_RESERVATION_REFUSED || status == Status_RESOURCE_LIMIT_EXCEEDED {
		reason = drop.RelayLimit
	}
	v.host.Drop(reason)
	v.host.Logger().Debug("relay refused", "peer", stream.Session().Identity().Peer, "status", status)
	return delimited.Write(stream, &Hop{Type: Hop_STATUS.Enum(), Status: &status})
}

func (v *Service) reserve(stream session.Stream) error {
	holder, expires := stream.Session().Identity(), time.Now().Add(reservationLife)
	remote := stream.Session().Stats().Remote // it may have moved since it connected
	added := v.addReservation(holder.Peer, reservation{expires, netaddr.Source(remote)})
	if !added {
		return v.refuse(stream, Status_RESERVATION_REFUSED)
	}
	given := &Reservation{Expire: new(uint64(expires.Unix()))}
	envelope, err := record.Seal(&voucher{Voucher{Relay: []byte(v.host.ID()), Peer: []byte(holder.Peer), Expiration: given.Expire}}, v.key)
	if err == nil {
		given.Voucher, err = envelope.Marshal()
	}
	if err != nil {
		return err
	}
	self := ma.StringCast("/p2p/" + v.host.ID().String())
	for _, addr := range listed(v.host.Addrs(), remote) {
		given.Addrs = append(given.Addrs, slices.Concat(addr, self).Bytes())
	}
	return delimited.Write(stream, &Hop{Type: Hop_STATUS.Enum(), Status: Status_OK.Enum(), Reservation: given, Limit: v.limit})
}

// listed returns those of a relay's addresses that a holder may pass on: the public ones.
// A relay that has none serves a private network, and lists its private ones only to holders there.
func listed(own []ma.Multiaddr, holder ma.Multiaddr) []ma.Multiaddr {
	own = slices.DeleteFunc(slices.Clone(own), netaddr.IsRelayed)
	if manet.IsPublicAddr(holder) || slices.ContainsFunc(own, manet.IsPublicAddr) {
		own = slices.DeleteFunc(own, func(addr ma.Multiaddr) bool { return !manet.IsPublicAddr(addr) })
	}
	return own[:min(len(own), maxAddrsListed)]
}

// addReservation records a reservation if there is room. A refusal leaves an earlier one as it was.
func (v *Service) addReservation(id peer.ID, r reservation) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	now := time.Now()
	var others, sameSource int
	for holder, other := range v.reservations {
		switch {
		case now.After(other.expires):
			delete(v.reservations, holder)
		case holder != id:
			others++
			if other.source == r.source {
				sameSource++
			}
		}
	}
	if others >= v.limits.Reservations || sameSource >= v.limits.ReservationsPerSource || v.host.Direct(id) == nil {
		return false
	}
	v.reservations[id] = r
	return true
}

// holder returns the session of a peer whose reservation holds, or nil. It needs the lock.
func (v *Service) holder(id peer.ID) session.Session {
	if time.Now().After(v.reservations[id].expires) {
		return nil
	}
	return v.host.Direct(id)
}

// reserveCircuit counts a circuit against the limits, unless the status says why not.
func (v *Service) reserveCircuit(from, to peer.ID) (session.Session, Status) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.holder(to)
	switch {
	case s == nil:
		return nil, Status_NO_RESERVATION
	case v.circuits >= v.limits.Circuits || max(v.circuitsOf[from], v.circuitsOf[to]) >= v.limits.CircuitsPerPeer:
		return nil, Status_RESOURCE_LIMIT_EXCEEDED
	}
	v.circuits++
	v.circuitsOf[from]++
	v.circuitsOf[to]++
	return s, Status_OK
}

func (v *Service) releaseCircuit(ends ...peer.ID) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.circuits--
	for _, id := range ends {
		v.circuitsOf[id]--
		if v.circuitsOf[id] == 0 {
			delete(v.circuitsOf, id)
		}
	}
}

func (v *Service) connect(ctx context.Context, near session.Stream, to peer.ID) error {
	from := near.Session().Identity().Peer
	s, status := v.reserveCircuit(from, to)
	if status != Status_OK {
		return v.refuse(near, status)
	}
	defer v.releaseCircuit(from, to)
	var answer Stop
	far, err := ask(ctx, s, wire.RelayStop, &Stop{Type: Stop_CONNECT.Enum(), Peer: describe(near.Session(), s), Limit: v.limit}, &answer)
	if err != nil {
		return v.refuse(near, Status_CONNECTION_FAILED)
	}
	defer far.Close()
	if answer.GetStatus() != Status_OK {
		return v.refuse(near, Status_CONNECTION_FAILED)
	}
	accepted := &Hop{Type: Hop_STATUS.Enum(), Status: Status_OK.Enum(), Limit: v.limit}
	if target := describe(s, near.Session()); target.Addrs != nil {
		accepted.Peer = target
	}
	if err := delimited.Write(near, accepted); err != nil {
		return err
	}
	v.join(near, far)
	return nil
}

// describe names one end of a circuit to the other. A Missive node is told if they come from one IP
// address, which makes it safe to look for that end on its LAN. No other address is given away.
func describe(end, to session.Session) *Peer {
	p := &Peer{Id: []byte(end.Identity().Peer)}
	remote := end.Stats().Remote
	ip, known := netaddr.IP(remote)
	if other, _ := netaddr.IP(to.Stats().Remote); known && ip == other && !to.Identity().Libp2p {
		p.Addrs = [][]byte{remote[:1].Bytes()}
	}
	return p
}

// join copies each way until both have ended, or a limit is reached.
func (v *Service) join(a, b session.Stream) {
	var end time.Time
	if v.limits.Duration > 0 {
		end = time.Now().Add(v.limits.Duration)
	}
	_ = a.SetDeadline(end) // the copies report a failure
	_ = b.SetDeadline(end)
	allowance := cmp.Or(v.limits.Bytes, math.MaxInt64)
	var reached sync.Once
	pass := func(to, from session.Stream) {
		n, err := io.Copy(chunkWriter{to}, io.LimitReader(from, allowance))
		if n == allowance || errors.Is(err, os.ErrDeadlineExceeded) {
			reached.Do(func() { v.host.Drop(drop.RelayLimit) })
		}
		if err == nil {
			err = to.CloseWrite()
		}
		if err != nil {
			// What is on its way to the end that still listens must get there.
			_ = from.Reset()
			_ = to.Close()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pass(a, b) })
	pass(b, a)
	back.Wait()
}
