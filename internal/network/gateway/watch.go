package gateway

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxNamedHosts limits how many host names are remembered for one relayed connection. A connection that has named more
// cannot be checked again, so any change of the rules cuts it.
const maxNamedHosts = 16

// A watch lets an open connection or request be checked again, and cut, when the rules change.
type watch struct {
	check func() *failure
	cut   func()
}

// A watchList holds the watches of everything that is open.
type watchList struct {
	report func(Event)

	mu  sync.Mutex
	all map[*watch]bool
}

// add registers a watch. If check fails after a change of the rules, cut is called once. add also runs check
// immediately, because the rules may have changed since the caller consulted them. Calling unwatch removes the watch.
func (s *watchList) add(check func() *failure, cut func()) (unwatch func()) {
	w := &watch{check, cut}
	s.mu.Lock()
	s.all[w] = true
	s.mu.Unlock()
	s.recheck(w)
	return func() { s.remove(w) }
}

// remove reports whether w was still registered, so that only one caller cuts it.
func (s *watchList) remove(w *watch) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	registered := s.all[w]
	delete(s.all, w)
	return registered
}

func (s *watchList) recheck(w *watch) {
	if f := w.check(); f != nil && s.remove(w) {
		s.cut(w, f)
	}
}

func (s *watchList) cut(w *watch, f *failure) {
	f.Kind = Cut
	s.report(f.Event)
	w.cut()
}

// recheckAll checks every watch before it cuts any. One cut can end another connection, which would then go unreported.
func (s *watchList) recheckAll() {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	refused := map[*watch]*failure{}
	for _, w := range open {
		if f := w.check(); f != nil && s.remove(w) {
			refused[w] = f
		}
	}
	for w, f := range refused {
		s.cut(w, f)
	}
}

// watchClient resets a connection that carries requests as soon as the rules no longer allow d.
func (g *Gateway) watchClient(conn net.Conn, d destination) (unwatch func()) {
	return g.watches.add(func() *failure { return g.checkDestination(d) }, func() { reset(conn) })
}

// watchRequest cancels one request, including its stream or WebSocket, as soon as check fails. Other requests on the
// same connection continue. The caller must call the returned function when the request ends.
func (g *Gateway) watchRequest(r *http.Request, check func() *failure) (*http.Request, func()) {
	ctx, cancel := context.WithCancel(r.Context())
	unwatch := g.watches.add(check, cancel)
	return r.WithContext(ctx), func() {
		unwatch()
		cancel()
	}
}

// namedHosts records the hosts, other than the destination, that a relayed connection has named in a TLS hello or an
// HTTP request.
type namedHosts struct {
	mu       sync.Mutex
	hosts    []string
	overflow bool
}

func (c *namedHosts) add(d destination, hosts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, host := range hosts {
		switch named, ok := parseHost(host, d.port); {
		case !ok || d.sameHost(named) || slices.Contains(c.hosts, named.String()):
		case len(c.hosts) == maxNamedHosts:
			c.overflow = true
		default:
			c.hosts = append(c.hosts, named.String())
		}
	}
}

// recheckRelay decides whether a relayed connection may stay open after a change of the rules. wasInspected says
// whether dest was an inspected host when the connection was made.
func (g *Gateway) recheckRelay(dest destination, wasInspected bool, named *namedHosts, server dialRecord) *failure {
	if f := g.checkDestination(dest); f != nil {
		return f
	}
	named.mu.Lock()
	hosts, overflow := named.hosts, named.overflow
	named.mu.Unlock()
	switch {
	case g.filtersRequests(dest) || !wasInspected && g.isInspected(dest):
		return refusal(dest, "it has been given a secret or a request rule since this connection was made", "")
	case overflow:
		return refusal(dest, fmt.Sprintf("the rules have changed, and the client had asked it for over %d other hosts", maxNamedHosts), "")
	}
	for _, host := range hosts {
		if f := g.checkNamedHost(dest, host); f != nil {
			return f
		}
	}
	return server.recheck()
}
