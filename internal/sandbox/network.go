package sandbox

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/network/ca"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/network/hostproxy"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// network is a sandbox's way out.
type network struct {
	gateway *gateway.Gateway
	// fixed is the part of the gateway's settings that no change touches.
	fixed       gateway.Config
	mirrorRules func() []policy.Rule

	// changing guards access, and changed tells of a new one.
	changing sync.Mutex
	access   access
	changed  chan struct{}
}

// Traffic returns a total that grows with any traffic, within a second, and the number of
// inspected requests that await or stream their response.
func (l *Live) Traffic() (bytes uint64, inFlight int) { return l.in.gateway.Traffic() }

// connect serves the sandbox's traffic until it stops.
func (in *instance) connect(ctx context.Context, network protocol.Network) error {
	proxies, err := hostproxy.FromEnv(in.Host.Getenv)
	if err != nil {
		return err
	}
	in.fixed = gateway.Config{
		Ask: in.Ask, Observe: in.observe, Pushes: in.Spec.Pushes, Lasting: in.lasting,
		Authority: in.authority, Roots: in.roots, Proxies: proxies,
	}
	in.mirrorRules, in.changed = in.mirrors(ctx), make(chan struct{}, 1)
	first, err := in.withRules(ctx, in.Spec, func(policy.Source) policy.List { return nil })
	if err != nil {
		return err
	}
	if in.access, err = in.withUser(ctx, first, in.Options); err != nil {
		return err
	}
	config := in.gatewayConfig(in.access)
	config.Names = in.savedNames()
	g, err := gateway.New(config)
	if err != nil {
		return err
	}
	in.gateway = g
	// A gateway that fails closes its socket, which leaves the sandbox with no network.
	report := func(err error) {
		if err != nil {
			in.Notify(fmt.Sprintf("the gateway has stopped: %v", err))
		}
	}
	serve := g.ServeCaptured
	if network.Uncaptured != "" {
		serve = g.ServeProxy
		in.plan.env = append(proxyVars(), in.plan.env...)
		in.plan.notices = append(in.plan.notices, "this machine cannot capture traffic ("+network.Uncaptured+
			"), so only programs that obey HTTPS_PROXY reach the network\n  to mend that: "+network.CaptureFix())
	}
	var serving sync.WaitGroup
	serving.Go(func() { report(serve(network.TCP)) })
	serving.Go(func() { report(g.ServeDNS(network.DNS)) })
	if in.lasting {
		serving.Go(func() { in.keepListsFresh(ctx) })
	}
	in.cleanups = append(in.cleanups, func() error {
		err := g.Close()
		serving.Wait()
		in.reports = append(in.reports, g.Summary())
		return err
	})
	return in.bridge(ctx, g)
}

func (in *instance) gatewayConfig(a access) gateway.Config {
	c := in.fixed
	c.Policy, c.Secrets, c.Routes, c.Sandbox = compose(a.layers, a.lists, in.mirrorRules), in.secrets(a.secrets), a.routes, a.name
	if a.noNetwork {
		c.Ask = nil
	}
	return c
}

// nameToGive is what must follow -s to reach this sandbox from where its user is, if anything must.
func (o Options) nameToGive() string {
	here, hereErr := os.Stat(cmp.Or(o.Here, "."))
	dir, dirErr := os.Stat(o.Spec.Dir)
	if o.Box.Record.Primary && hereErr == nil && dirErr == nil && os.SameFile(here, dir) {
		return ""
	}
	return o.Box.ID.String()
}

// proxyVars point programs at the gateway. ALL_PROXY does not say socks5, which the same
// address serves too, because Python's httpx then fails unless an extra package is installed.
func proxyVars() []spec.Var {
	const proxy = "http://" + protocol.ProxyAddr
	vars := []spec.Var{{Name: "NODE_USE_ENV_PROXY", Value: "1"}}
	for _, v := range []spec.Var{
		{Name: "HTTP_PROXY", Value: proxy}, {Name: "HTTPS_PROXY", Value: proxy}, {Name: "ALL_PROXY", Value: proxy},
		{Name: "NO_PROXY", Value: "localhost,.localhost,127.0.0.1,::1,0.0.0.0," + hostname + "," + protocol.GuestAddr},
	} {
		vars = append(vars, v, spec.Var{Name: strings.ToLower(v.Name), Value: v.Value})
	}
	return vars
}

func (in *instance) roots() *x509.CertPool {
	pool, err := ca.Roots(in.Host)
	if err != nil {
		in.Notify("the gateway trusts no server: " + msg.Escape(err.Error()))
	}
	return pool
}
