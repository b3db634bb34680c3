package gateway

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/network/secret"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxClaims bounds the hosts that are remembered of one relayed connection. One that named more is cut at any change.
const maxClaims = 16

// settings are the part of a Config that can change. They are replaced whole.
type settings struct {
	policy  func() *policy.Policy
	ask     func(ctx context.Context, host string, port uint16) bool
	secrets *secret.Set
	routes  map[string]*url.URL
	sandbox string
}

func (g *Gateway) now() *settings { return g.settings.Load() }

func (g *Gateway) bound(d destination) secret.Binding { return g.now().secrets.For(d.name, d.port) }

// route returns the server behind d, if d is a route.
func (g *Gateway) route(d destination) *url.URL { return g.now().routes[d.name] }

// Change takes up the Policy, Ask, Secrets, Routes and Sandbox of c, and cuts all that is open and that they forbid.
// After an error nothing has changed. Calls must not overlap.
func (g *Gateway) Change(c Config) error {
	if c.Policy == nil {
		return errors.New("a gateway needs a policy")
	}
	secrets, err := g.now().secrets.Next(c.Secrets)
	if err != nil {
		return err
	}
	next := &settings{policy: c.Policy, ask: c.Ask, secrets: secrets, routes: map[string]*url.URL{}, sandbox: c.Sandbox}
	for _, r := range c.Routes {
		name, err := policy.ParseName(r.Name)
		u := r.Upstream
		if err != nil || !strings.HasSuffix(name, spec.RouteSuffix) || u == nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return fmt.Errorf("route %s needs a name under %s and an http or https upstream", msg.Escape(r.Name), spec.RouteSuffix)
		}
		next.routes[name] = u
	}
	g.settings.Store(next)
	g.ties.review()
	return nil
}

// A tie holds something that is open to the rules.
type tie struct {
	judge func() *failure
	cut   func()
}

type ties struct {
	report func(Event)

	mu  sync.Mutex
	all map[*tie]bool
}

// add has cut called, once, if judge refuses after a change. The rules may have changed since the caller
// asked them, so they are asked at once too. The result undoes the tie.
func (s *ties) add(judge func() *failure, cut func()) (untie func()) {
	t := &tie{judge, cut}
	s.mu.Lock()
	s.all[t] = true
	s.mu.Unlock()
	s.check(t)
	return func() { s.remove(t) }
}

func (s *ties) remove(t *tie) (was bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	was = s.all[t]
	delete(s.all, t)
	return was
}

func (s *ties) check(t *tie) {
	if f := t.judge(); f != nil && s.remove(t) {
		s.sever(t, f)
	}
}

func (s *ties) sever(t *tie, f *failure) {
	f.Kind = Cut
	s.report(f.Event)
	t.cut()
}

// review settles what is to go before it cuts any, as one cut can end another connection, which would go unreported.
func (s *ties) review() {
	s.mu.Lock()
	open := slices.Collect(maps.Keys(s.all))
	s.mu.Unlock()
	refused := map[*tie]*failure{}
	for _, t := range open {
		if f := t.judge(); f != nil && s.remove(t) {
			refused[t] = f
		}
	}
	for t, f := range refused {
		s.sever(t, f)
	}
}

// tieClient ends a connection that carries requests when d is no longer allowed.
func (g *Gateway) tieClient(conn net.Conn, d destination) (untie func()) {
	return g.ties.add(func() *failure { return g.judge(d) }, func() { reset(conn) })
}

// tieRequest ends one request, with its stream or WebSocket, and leaves the others on its connection alone.
func (g *Gateway) tieRequest(r *http.Request, judge func() *failure) (*http.Request, func()) {
	ctx, cancel := context.WithCancel(r.Context())
	untie := g.ties.add(judge, cancel)
	return r.WithContext(ctx), func() {
		untie()
		cancel()
	}
}

// claims are the other hosts that a relayed connection has named.
type claims struct {
	mu       sync.Mutex
	hosts    []string
	overflow bool
}

func (c *claims) add(d destination, hosts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, host := range hosts {
		switch named, ok := parseHost(host, d.port); {
		case !ok || d.is(named) || slices.Contains(c.hosts, named.String()):
		case len(c.hosts) == maxClaims:
			c.overflow = true
		default:
			c.hosts = append(c.hosts, named.String())
		}
	}
}

// judgeAgain decides whether a relayed connection may stay. It was made when d was inspected, or was not.
func (g *Gateway) judgeAgain(d destination, wasInspected bool, named *claims, server path) *failure {
	if f := g.judge(d); f != nil {
		return f
	}
	named.mu.Lock()
	hosts, overflow := named.hosts, named.overflow
	named.mu.Unlock()
	switch {
	case g.judgesRequests(d) || !wasInspected && g.inspected(d):
		return refusal(d, "it has been given a secret or a request rule since this connection was made", "")
	case overflow:
		return refusal(d, fmt.Sprintf("the rules have changed, and the client had asked it for over %d other hosts", maxClaims), "")
	}
	for _, host := range hosts {
		if f := g.judgeClaim(d, host); f != nil {
			return f
		}
	}
	return server.judge()
}
