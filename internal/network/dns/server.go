// Package dns is the DNS resolver that a sandbox uses. It answers each address query with a stand-in address, without
// contacting a real resolver. When the sandbox later connects to that address, the gateway knows which name it meant.
//
// [Server] answers queries, and [Table] maps between names and stand-in addresses.
package dns

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

const (
	maxQuery     = 4096 // bytes
	maxUDPAnswer = 512  // a longer answer is marked as truncated, and the client retries over TCP
	maxRelays    = 64   // UDP queries waiting for the upstream resolver
	relayTimeout = 10 * time.Second
	idleTimeout  = 30 * time.Second // of a TCP connection
	ttl          = 60               // seconds
)

// Upstream looks up the record types that are relayed. *net.Resolver implements it.
type Upstream interface {
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
	LookupTXT(ctx context.Context, name string) ([]string, error)
	LookupMX(ctx context.Context, name string) ([]*net.MX, error)
}

// A Server answers the queries of one sandbox.
type Server struct {
	Names    *Table
	Upstream Upstream
	// MayRelay reports whether a name may be sent to Upstream.
	MayRelay func(name string) bool
}

// ServeUDP answers queries until reading from pc fails.
func (s *Server) ServeUDP(ctx context.Context, pc net.PacketConn) error {
	var relays sync.WaitGroup
	defer relays.Wait()
	slots := make(chan struct{}, maxRelays)
	buf := make([]byte, maxQuery)
	for {
		n, from, err := pc.ReadFrom(buf)
		if err != nil {
			return err
		}
		m, ok := newReply(buf[:n])
		if !ok {
			continue
		}
		// A reply that cannot be sent looks like a lost packet, which clients handle.
		send := func() { _, _ = pc.WriteTo(pack(m, maxUDPAnswer), from) }
		if m.RCode != dnsmessage.RCodeSuccess || !isRelayedType(m.Questions[0].Type) {
			s.answer(ctx, m)
			send()
			continue
		}
		select {
		case slots <- struct{}{}:
			relays.Go(func() {
				s.answer(ctx, m)
				<-slots
				send()
			})
		default:
			m.RCode = dnsmessage.RCodeServerFailure
			send()
		}
	}
}

// ServeTCP answers queries until the client closes the connection, goes idle or sends a malformed message.
func (s *Server) ServeTCP(ctx context.Context, c net.Conn) {
	for c.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		var size uint16
		if err := binary.Read(c, binary.BigEndian, &size); err != nil || size > maxQuery {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(c, query); err != nil {
			return
		}
		m, ok := newReply(query)
		if !ok {
			return
		}
		s.answer(ctx, m)
		reply := pack(m, math.MaxUint16)
		if _, err := c.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// newReply parses a query and returns a reply with no answers yet. The reply has exactly one question, or else an error
// code. It returns false if the message should be ignored.
func newReply(query []byte) (*dnsmessage.Message, bool) {
	var p dnsmessage.Parser
	h, err := p.Start(query)
	if err != nil || h.Response {
		return nil, false
	}
	m := &dnsmessage.Message{Header: dnsmessage.Header{
		ID: h.ID, OpCode: h.OpCode, Response: true, RecursionDesired: h.RecursionDesired, RecursionAvailable: true,
	}}
	q, err := p.Question()
	_, secondErr := p.Question()
	if err != nil || !errors.Is(secondErr, dnsmessage.ErrSectionDone) {
		m.RCode = dnsmessage.RCodeFormatError
		return m, true
	}
	m.Questions = []dnsmessage.Question{q}
	if h.OpCode != 0 || q.Class != dnsmessage.ClassINET {
		m.RCode = dnsmessage.RCodeNotImplemented
	}
	return m, true
}

// answer adds the records or an error code to a reply from newReply.
func (s *Server) answer(ctx context.Context, m *dnsmessage.Message) {
	if m.RCode != dnsmessage.RCodeSuccess {
		return
	}
	q := m.Questions[0]
	name, err := policy.ParseName(q.Name.String())
	var records []dnsmessage.ResourceBody
	switch {
	case err != nil, strings.HasSuffix(name, ".in-addr.arpa"), strings.HasSuffix(name, ".ip6.arpa"):
		m.RCode = dnsmessage.RCodeNameError
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		records = loopbackRecords(q.Type)
	case q.Type == dnsmessage.TypeA:
		records = append(records, &dnsmessage.AResource{A: s.Names.Addr(name).As4()})
	case !isRelayedType(q.Type):
	// The reply has no records. For HTTPS queries, this also withholds the keys for Encrypted Client Hello.
	case !s.MayRelay(name):
		m.RCode = dnsmessage.RCodeRefused
	default:
		records, err = s.relay(ctx, q.Type, name+".")
		// Upstream does not distinguish a missing name from a missing type. Every name exists in this resolver,
		// so "not found" becomes an empty answer.
		dnsErr, isDNSErr := errors.AsType[*net.DNSError](err)
		notFound := isDNSErr && dnsErr.IsNotFound
		if len(records) == 0 && err != nil && !notFound {
			m.RCode = dnsmessage.RCodeServerFailure
		}
	}
	for _, body := range records {
		m.Answers = append(m.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: ttl},
			Body:   body,
		})
	}
}

func loopbackRecords(t dnsmessage.Type) []dnsmessage.ResourceBody {
	switch t {
	case dnsmessage.TypeA:
		return []dnsmessage.ResourceBody{&dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}
	case dnsmessage.TypeAAAA:
		return []dnsmessage.ResourceBody{&dnsmessage.AAAAResource{AAAA: netip.IPv6Loopback().As16()}}
	default:
		return nil
	}
}

// pack encodes a reply. A reply that is longer than limit is truncated, and one that cannot be encoded becomes an error
// reply.
func pack(m *dnsmessage.Message, limit int) []byte {
	b, err := m.Pack()
	switch {
	case err != nil && len(m.Answers) > 0:
		m.Answers, m.RCode = nil, dnsmessage.RCodeServerFailure
	case err != nil:
		m.Questions, m.RCode = nil, dnsmessage.RCodeFormatError
	case len(b) > limit:
		m.Answers, m.Truncated = nil, true
	default:
		return b
	}
	return pack(m, limit)
}
