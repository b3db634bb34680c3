package gateway

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// policyFor returns the rules that hold for d.
func (u *upstream) policyFor(d destination) *policy.Policy {
	if d.approved {
		return u.policy().Approving(d.name, d.port)
	}
	return u.policy()
}

// addressVerdict decides on a connection made to an address.
func (u *upstream) addressVerdict(d destination, to netip.AddrPort) policy.Verdict {
	v := u.policyFor(d).Address(to, u.own(to.Addr()))
	if d.approved && v.Layer == policy.LayerApproval {
		// It was this address that the user approved, whatever rule stands for that.
		v.Rule, _ = policy.ParseRule(policy.Allow, d.String())
	}
	return v
}

// undecided reports whether d is left to the user.
func (g *Gateway) undecided(d destination) bool {
	return g.now().ask != nil && !strings.HasSuffix(d.name, spec.RouteSuffix) && g.verdict(d).Outcome == policy.Unmatched
}

// approves asks the user. An answer that became a rule is no approval, so that the connection ends with that rule.
func (g *Gateway) approves(ctx context.Context, d destination) bool {
	ask := g.now().ask
	return ask != nil && ask(ctx, d.host(), d.port) && g.undecided(d)
}

// hold keeps a connection waiting for the user's answer. The end of what a client sends is all that shows of its leaving.
func (g *Gateway) hold(c client) (approved bool) {
	ctx, gone := context.WithCancel(g.ctx)
	defer gone()
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		if c.stream.ReadAhead() != nil {
			gone()
		}
	}()
	approved = g.approves(ctx, c.dest)
	// A deadline fails only on a closed connection, which the next read reports.
	_ = c.conn.SetReadDeadline(time.Unix(1, 0))
	<-watched
	_ = c.conn.SetReadDeadline(time.Time{})
	return approved
}

// holdRequest is hold for a request to the proxy. An approval lasts while the client stays with that destination.
func (g *Gateway) holdRequest(r *http.Request, d destination, visit *visit) (destination, *failure) {
	if !g.undecided(d) {
		return d, nil
	}
	approved := d
	approved.approved = true
	if _, f := g.judgeByRules(approved, r); f != nil {
		return d, f
	}
	d.approved = visit.isAt(approved) || g.approves(r.Context(), d)
	return d, nil
}
