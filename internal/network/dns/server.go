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
		reply, ok := newReply(buf[:n])
		if !ok {
			continue
		}
		// A reply that cannot be sent looks like a lost packet, which clients handle.
		send := func() { _, _ = pc.WriteTo(pack(reply, maxUDPAnswer), from) }
		if reply.RCode != dnsmessage.RCodeSuccess || !isRelayedType(reply.Questions[0].Type) {
			s.answer(ctx, reply)
			send()
			continue
		}
		select {
		case slots <- struct{}{}:
			relays.Go(func() {
				s.answer(ctx, reply)
				<-slots
				send()
			})
		default:
			reply.RCode = dnsmessage.RCodeServerFailure
			send()
		}
	}
}

// ServeTCP answers queries until the client closes the connection, goes idle or sends a malformed message.
func (s *Server) ServeTCP(ctx context.Context, conn net.Conn) {
	for conn.SetDeadline(time.Now().Add(idleTimeout)) == nil {
		var size uint16
		if err := binary.Read(conn, binary.BigEndian, &size); err != nil || size > maxQuery {
			return
		}
		query := make([]byte, size)
		if _, err := io.ReadFull(conn, query); err != nil {
			return
		}
		m, ok := newReply(query)
		if !ok {
			return
		}
		s.answer(ctx, m)
		reply := pack(m, math.MaxUint16)
		if _, err := conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)); err != nil {
			return
		}
	}
}

// newReply parses a query and returns a reply with no answers yet. The reply has exactly one question, or else an error
// code. It returns false if the message should be ignored.
func newReply(query []byte) (*dnsmessage.Message, bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil, false
	}
	reply := &dnsmessage.Message{Header: dnsmessage.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	q, err := parser.Question()
	_, secondErr := parser.Question()
	if err != nil || !errors.Is(secondErr, dnsmessage.ErrSectionDone) {
		reply.RCode = dnsmessage.RCodeFormatError
		return reply, true
	}
	reply.Questions = []dnsmessage.Question{q}
	if header.OpCode != 0 || q.Class != dnsmessage.ClassINET {
		reply.RCode = dnsmessage.RCodeNotImplemented
	}
	return reply, true
}

// answer adds the records or an error code to a reply from newReply.
func (s *Server) answer(ctx context.Context, reply *dnsmessage.Message) {
	if reply.RCode != dnsmessage.RCodeSuccess {
		return
	}
	question := reply.Questions[0]
	name, err := policy.ParseName(question.Name.String())
	var records []dnsmessage.ResourceBody
	switch {
	case err != nil, strings.HasSuffix(name, ".in-addr.arpa"), strings.HasSuffix(name, ".ip6.arpa"):
		reply.RCode = dnsmessage.RCodeNameError
	case name == "localhost" || strings.HasSuffix(name, ".localhost"):
		records = loopbackRecords(question.Type)
	case question.Type == dnsmessage.TypeA:
		records = append(records, &dnsmessage.AResource{A: s.Names.Addr(name).As4()})
	case !isRelayedType(question.Type):
	// The reply has no records. For HTTPS queries, this also withholds the keys for Encrypted Client Hello.
	case !s.MayRelay(name):
		reply.RCode = dnsmessage.RCodeRefused
	default:
		records, err = s.relay(ctx, question.Type, name+".")
		// Upstream does not distinguish a missing name from a missing type. Every name exists in this resolver,
		// so "not found" becomes an empty answer.
		dnsErr, isDNSErr := errors.AsType[*net.DNSError](err)
		notFound := isDNSErr && dnsErr.IsNotFound
		if len(records) == 0 && err != nil && !notFound {
			reply.RCode = dnsmessage.RCodeServerFailure
		}
	}
	for _, body := range records {
		reply.Answers = append(reply.Answers, dnsmessage.Resource{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class, TTL: ttl},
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
func pack(reply *dnsmessage.Message, limit int) []byte {
	packed, err := reply.Pack()
	switch {
	case err != nil && len(reply.Answers) > 0:
		reply.Answers, reply.RCode = nil, dnsmessage.RCodeServerFailure
	case err != nil:
		reply.Questions, reply.RCode = nil, dnsmessage.RCodeFormatError
	case len(packed) > limit:
		reply.Answers, reply.Truncated = nil, true
	default:
		return packed
	}
	return pack(reply, limit)
}
