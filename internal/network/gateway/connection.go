package gateway

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/dns"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/sniff"
)

// resolverAddress is where the sandbox sends its DNS queries.
const resolverAddress = "198.18.0.2:53"

// A destination is where a client wants to go.
type destination struct {
	name string     // as policy.ParseName returns it; empty for a bare address
	addr netip.Addr // the bare address, or the name's stand-in
	port uint16
	// approved says that the user let this one connection through.
	approved bool
}

func (d destination) host() string {
	if d.name != "" {
		return d.name
	}
	return d.addr.String()
}

func (d destination) String() string {
	return net.JoinHostPort(d.host(), strconv.Itoa(int(d.port)))
}

// parseHost reads a TLS server name or an HTTP authority. The port in it is checked for form and
// then set aside: the port that counts is the connection's.
func parseHost(s string, port uint16) (destination, bool) {
	if host, digits, err := net.SplitHostPort(s); err == nil && strings.Trim(digits, "0123456789") == "" {
		s = host
	} else if strings.HasPrefix(s, "[") && strings.HasSuffix(s, "]") {
		s = s[1 : len(s)-1]
	}
	if a, err := netip.ParseAddr(s); err == nil {
		return destination{addr: a.Unmap(), port: port}, a.Zone() == ""
	}
	name, err := policy.ParseName(s)
	return destination{name: name, port: port}, err == nil
}

// parseAddress reads host:port.
func parseAddress(s string) (destination, bool) {
	port, err := strconv.ParseUint(s[strings.LastIndexByte(s, ':')+1:], 10, 16)
	d, ok := parseHost(s, uint16(port))
	return d, ok && err == nil
}

// is reports whether other, which a client named, is d itself.
func (d destination) is(other destination) bool {
	return other.name != "" && other.name == d.name || other.name == "" && other.addr == d.addr
}

// A client is one connection from inside.
type client struct {
	conn   net.Conn
	stream *sniff.Stream
	dest   destination
	meter  *meter
	sent   func() // says that all the client sent has been passed on
}

func (g *Gateway) accept(ctx context.Context, c net.Conn, handle func(client)) {
	if !g.connections.take() {
		g.report(Event{Kind: Refused, Host: "a connection", Reason: fmt.Sprintf("%d are open already", maxConnections)})
		reset(c)
		return
	}
	sent := g.senders.add()
	g.tasks.Go(func() {
		defer g.connections.give()
		defer sent()
		defer func() { _ = c.Close() }()
		defer context.AfterFunc(ctx, func() { reset(c) })()
		handle(client{conn: c, stream: sniff.New(c), meter: newMeter(&g.traffic), sent: sent})
	})
}

// captured finds out from a connection's local address where it was going.
func (g *Gateway) captured(c client) {
	to, err := netip.ParseAddrPort(c.conn.LocalAddr().String())
	if err != nil {
		reset(c.conn)
		return
	}
	c.dest = destination{addr: to.Addr().Unmap(), port: to.Port()}
	if c.dest.String() == resolverAddress {
		g.resolver.ServeTCP(g.ctx, c.conn)
		return
	}
	g.arrive(c)
}

// arrive serves a connection whose destination may be a stand-in address.
func (g *Gateway) arrive(c client) {
	var f *failure
	if c.dest, f = g.named(c.dest); f != nil {
		g.turnAway(c, f)
		return
	}
	g.handle(c)
}

// named gives a stand-in address its name.
func (g *Gateway) named(d destination) (destination, *failure) {
	if !dns.Reserved(d.addr) {
		return d, nil
	}
	var known bool
	if d.name, known = g.names.Name(d.addr); !known {
		return d, refusal(d, "that address stands for no name", "look the name up again")
	}
	return d, nil
}

func onlyTLS(d destination) *failure {
	return refusal(d, "it is only served over TLS", "use https://")
}

// handle serves a connection whose destination is known.
func (g *Gateway) handle(c client) {
	c.dest.approved = g.undecided(c.dest) && g.hold(c)
	if f := g.judge(c.dest); f != nil {
		g.turnAway(c, f)
		return
	}
	g.names.Keep(c.dest.name)
	if !g.inspected(c.dest) {
		g.relay(c, false)
		return
	}
	judged := g.judgesRequests(c.dest)
	web := c.dest.port == httpPort || c.dest.port == httpsPort
	patience := sniff.HeadTimeout
	switch {
	case judged && (c.dest.port == sshPort || c.dest.port == gitPort):
		patience = otherPatience
	case judged && !web:
		patience = webPatience
	}
	switch protocol := c.sniff(patience); {
	case protocol == sniff.TLS:
		g.inspect(c)
	case protocol != sniff.Other && g.route(c.dest) != nil:
		g.turnAway(c, onlyTLS(c.dest))
	case protocol == sniff.HTTP && judged:
		g.servePlain(c)
	case protocol != sniff.Other && !judged:
		g.relay(c, true)
	default:
		// Unread bytes could carry a push, a request or a stranger's credential past the gateway.
		if spoke := c.stream.Buffered() > 0; judged && (spoke || !web) {
			g.report(g.unread(c.dest).Event)
		} else if spoke {
			g.report(refusal(c.dest, "it has a secret, and the client spoke neither TLS nor HTTP", "").Event)
		}
		reset(c.conn)
	}
}

// sniff takes a client that says too little in time for one that speaks another protocol.
func (c client) sniff(patience time.Duration) sniff.Protocol {
	// A deadline fails only on a closed connection, which the read reports.
	_ = c.conn.SetReadDeadline(time.Now().Add(patience))
	protocol, _ := c.stream.Sniff()
	_ = c.conn.SetReadDeadline(time.Time{})
	return protocol
}

func (g *Gateway) verdict(d destination) policy.Verdict {
	if d.name != "" {
		return g.upstream.policyFor(d).Name(d.name, d.port)
	}
	return g.upstream.addressVerdict(d, netip.AddrPortFrom(d.addr, d.port))
}

// judge applies the rules to a destination, before any look-up.
func (g *Gateway) judge(d destination) *failure {
	v := g.verdict(d)
	switch {
	case strings.HasSuffix(d.name, spec.RouteSuffix) && (g.route(d) == nil || d.port != httpsPort):
		return refusal(d, "paddock serves nothing there", "")
	case !v.Allowed():
		return ruledOut(d, v, d)
	default:
		return nil
	}
}

func (g *Gateway) inspected(d destination) bool {
	return g.route(d) != nil || !g.bound(d).Empty() || g.judgesRequests(d)
}

// judgeClaim applies the rules to a host that a hello or request names on a connection to d.
// One address may serve many hosts, so the name is as much a destination as d is.
func (g *Gateway) judgeClaim(d destination, host string) *failure {
	named, ok := parseHost(host, d.port)
	switch {
	case host == "" || ok && d.is(named):
		return nil
	case !ok:
		return refusal(d, fmt.Sprintf(`the client asked it for "%s", which is not a host name`, clip(host)), "")
	case g.inspected(d) || g.guarded(named):
		return refusal(d, "the client asked it for "+named.host()+", and a host with a secret, a request rule or a push line is only reached under its own name", "")
	}
	f := g.judge(named)
	if f != nil {
		f.Reason += " (it was named on a connection to " + d.host() + ")"
	}
	return f
}

// guarded is inspected, counting the plain-HTTP side of an inspected host too.
func (g *Gateway) guarded(d destination) bool {
	return g.inspected(d) || d.port == httpPort && g.inspected(destination{name: d.name, port: httpsPort})
}

func (g *Gateway) mayRelay(name string) bool {
	if strings.HasSuffix(name, spec.RouteSuffix) {
		return false
	}
	v := g.now().policy().AnyPort(name)
	if !v.Allowed() {
		d := destination{name: name}
		g.report(ruledOut(d, v, d).Event)
	}
	return v.Allowed()
}

// reset closes c so that its peer sees an error and not an end.
func reset(c net.Conn) {
	if l, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = l.SetLinger(0)
	}
	_ = c.Close()
}
