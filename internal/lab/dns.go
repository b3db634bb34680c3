package lab

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/miekg/dns"
)

// A Query is one question that the resolver was asked.
type Query struct {
	Name string // in lower case, with no final dot
	Type string // such as "A" or "TXT"
}

// A zone is all the names that one test's resolver knows.
type zone struct {
	addr netip.Addr

	mu      sync.Mutex
	records map[string][]dns.RR
	queries []Query
}

func (l *Lab) startResolver() netip.Addr {
	l.t.Helper()
	h := l.Host()
	l.zone = &zone{addr: h.Addr, records: map[string][]dns.RR{}}
	for _, server := range []*dns.Server{{PacketConn: h.ListenUDP(53)}, {Listener: h.Listen(53)}} {
		server.Handler = l.zone
		go func() { _ = server.ActivateAndServe() }()
	}
	return h.Addr
}

// AddRecords gives a name more records, each a type and its data as in a zone file: "MX 10 mail.example.com.".
func (l *Lab) AddRecords(name string, records ...string) {
	l.t.Helper()
	name, parsed := l.parseRecords(name, records)
	l.zone.mu.Lock()
	defer l.zone.mu.Unlock()
	l.zone.records[name] = append(l.zone.records[name], parsed...)
}

// SetRecords is like AddRecords, but replaces all that the name had. No answer may be cached.
func (l *Lab) SetRecords(name string, records ...string) {
	l.t.Helper()
	name, parsed := l.parseRecords(name, records)
	l.zone.mu.Lock()
	defer l.zone.mu.Unlock()
	l.zone.records[name] = parsed
}

func (l *Lab) parseRecords(name string, records []string) (canonical string, parsed []dns.RR) {
	l.t.Helper()
	canonical = dns.CanonicalName(name)
	for _, record := range records {
		rr, err := dns.NewRR(canonical + " 0 IN " + record)
		l.check(err)
		parsed = append(parsed, rr)
	}
	return canonical, parsed
}

// Queries returns all that the resolver has been asked, in order.
func (l *Lab) Queries() []Query {
	l.zone.mu.Lock()
	defer l.zone.mu.Unlock()
	return slices.Clone(l.zone.queries)
}

// Dial connects from the user's machine, by this Lab's names. The test's own net.Dial knows none of them.
func (l *Lab) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, netip.AddrPortFrom(l.zone.addr, 53).String())
	}}
	return (&net.Dialer{Resolver: resolver}).DialContext(ctx, network, address)
}

func (z *zone) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	reply := new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	reply.Answer, reply.Rcode = z.answer(request.Question[0]) // the server turns away any other number of questions
	if w.LocalAddr().Network() == "udp" {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply) // the client asks again
}

func (z *zone) answer(q dns.Question) (answer []dns.RR, rcode int) {
	const maxAliases = 8
	name := dns.CanonicalName(q.Name)
	z.mu.Lock()
	defer z.mu.Unlock()
	z.queries = append(z.queries, Query{strings.TrimSuffix(name, "."), dns.Type(q.Qtype).String()})
	for range maxAliases {
		records := z.records[name]
		if len(records) == 0 {
			return answer, dns.RcodeNameError
		}
		if alias, ok := records[0].(*dns.CNAME); ok && q.Qtype != dns.TypeCNAME {
			answer, name = append(answer, dns.Copy(alias)), dns.CanonicalName(alias.Target)
			continue
		}
		for _, rr := range records {
			if rr.Header().Rrtype == q.Qtype {
				answer = append(answer, dns.Copy(rr))
			}
		}
		return answer, dns.RcodeSuccess
	}
	return nil, dns.RcodeServerFailure
}
