package mdns

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	dns "golang.org/x/net/dns/dnsmessage"

	"github.com/missive/missive/internal/base/netaddr"
)

const (
	service     = "_p2p._udp.local."
	allServices = "_services._dns-sd._udp.local."
	addrPrefix  = "dnsaddr="

	ttl        = 120     // seconds
	cacheFlush = 1 << 15 // in a record's class: it replaces the others of its name and type
	maxSent    = 1400    // bytes in a packet, which Ethernet then carries whole
	maxAddrs   = 16      // of a peer, in one answer
)

// A record is what a peer says of itself on one link.
type record struct {
	name  string // one DNS label
	id    peer.ID
	addrs []ma.Multiaddr
}

// newRecord returns a record of the first addresses that fit a packet. Its name is new,
// because go-libp2p ignores what changes under a name that it knows.
func newRecord(id peer.ID, addrs []ma.Multiaddr) (record, error) {
	r := record{strings.ToLower(rand.Text() + rand.Text())[:32], id, addrs[:min(len(addrs), maxAddrs)]}
	for {
		data, err := r.pack(ttl)
		if err != nil || len(data) <= maxSent {
			return r, err
		}
		r.addrs = r.addrs[:len(r.addrs)-1]
	}
}

func (r record) instance() string { return r.name + "." + service }
func (r record) host() string     { return r.name + ".local." }

// pack returns the one answer to every question about r. With a TTL of zero it says goodbye.
func (r record) pack(ttl uint32) ([]byte, error) {
	resource := func(name string, class dns.Class, body dns.ResourceBody) dns.Resource {
		return dns.Resource{Header: dns.ResourceHeader{Name: dns.MustNewName(name), Class: class, TTL: ttl}, Body: body}
	}
	const shared, unique = dns.ClassINET, dns.ClassINET | cacheFlush
	var text dns.TXTResource // one for all addresses, since go-libp2p reads only the last
	for _, addr := range r.addrs {
		text.TXT = append(text.TXT, addrPrefix+addr.String()+"/p2p/"+r.id.String())
	}
	// Only the text counts, but go-libp2p ignores a peer that has no SRV record and no IP address.
	ip, port := hostPort(r.addrs[0])
	var host dns.ResourceBody = &dns.AAAAResource{AAAA: ip.As16()}
	if ip.Is4() {
		host = &dns.AResource{A: ip.As4()}
	}
	answer := dns.Message{
		Header: dns.Header{Response: true, Authoritative: true},
		Answers: []dns.Resource{
			resource(allServices, shared, &dns.PTRResource{PTR: dns.MustNewName(service)}),
			resource(service, shared, &dns.PTRResource{PTR: dns.MustNewName(r.instance())}),
		},
		Additionals: []dns.Resource{
			resource(r.instance(), unique, &text),
			resource(r.instance(), unique, &dns.SRVResource{Port: port, Target: dns.MustNewName(r.host())}),
			resource(r.host(), unique, host),
		},
	}
	if ttl == 0 {
		answer.Answers = answer.Answers[1:] // other peers still offer the service
	}
	return answer.Pack()
}

// hostPort takes an address that a link accepts.
func hostPort(addr ma.Multiaddr) (netip.Addr, uint16) {
	ip, _ := netaddr.IP(addr)
	return ip, binary.BigEndian.Uint16(addr[1].RawValue())
}

// isAskedFor reports whether data is a query that r answers.
func (r record) isAskedFor(data []byte) bool {
	var parser dns.Parser
	header, err := parser.Start(data)
	if err != nil || header.Response {
		return false
	}
	for {
		question, err := parser.Question()
		if err != nil {
			return false
		}
		switch strings.ToLower(question.Name.String()) {
		case service, allServices, r.instance(), r.host():
			return true
		}
	}
}

// packQuery returns the question that every peer answers.
func packQuery() ([]byte, error) {
	query := dns.Message{Questions: []dns.Question{{Name: dns.MustNewName(service), Type: dns.TypePTR, Class: dns.ClassINET}}}
	return query.Pack()
}

// records returns the peers that p announces, with the addresses that its link accepts.
func (p packet) records() []record {
	var answer dns.Message
	if err := answer.Unpack(p.data); err != nil || !answer.Response {
		return nil
	}
	var records []record
	for _, resource := range slices.Concat(answer.Answers, answer.Additionals) {
		text, isText := resource.Body.(*dns.TXTResource)
		name, isPeer := strings.CutSuffix(strings.ToLower(resource.Header.Name.String()), "."+service)
		if !isText || !isPeer || resource.Header.TTL == 0 {
			continue
		}
		for _, line := range text.TXT {
			addr, id := parseAddr(line)
			if id == "" || !p.link.accepts(addr) {
				continue
			}
			i := slices.IndexFunc(records, func(r record) bool { return r.id == id })
			if i < 0 {
				records = append(records, record{name, id, []ma.Multiaddr{addr}})
			} else if len(records[i].addrs) < maxAddrs {
				records[i].addrs = append(records[i].addrs, addr)
			}
		}
	}
	return records
}

// parseAddr reads a string of a TXT record. The id is empty if that is no peer's address.
func parseAddr(line string) (ma.Multiaddr, peer.ID) {
	text, isAddr := strings.CutPrefix(line, addrPrefix)
	addr, err := ma.NewMultiaddr(text)
	if !isAddr || err != nil {
		return nil, ""
	}
	return peer.SplitAddr(addr)
}
