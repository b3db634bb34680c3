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

// policyFor returns the policy that applies to d, including the user's approval if d has one.
func (u *upstream) policyFor(d destination) *policy.Policy {
	if d.approved {
		return u.policy().WithApproval(d.name, d.port)
	}
	return u.policy()
}

// addressVerdict decides on a connection that was made to an IP address and has no name.
func (u *upstream) addressVerdict(d destination, to netip.AddrPort) policy.Verdict {
	v := u.policyFor(d).Address(to, u.isOwnAddr(to.Addr()))
	if d.approved && v.Layer == policy.LayerApproval {
		// The approval is implemented as a wildcard rule, but the verdict should show the address that the user
		// approved.
		v.Rule, _ = policy.ParseRule(policy.Allow, d.String())
	}
	return v
}

// needsApproval reports whether no rule covers d, and the user can be asked about it.
func (g *Gateway) needsApproval(d destination) bool {
	canAsk := g.currentSettings().ask != nil
	isRoute := strings.HasSuffix(d.name, spec.RouteSuffix)
	return canAsk && !isRoute && g.verdict(d).Outcome == policy.Unmatched
}

// askUser reports whether the user approves this one connection. If the answer was saved as a rule, askUser returns
// false, so that the connection depends on that rule and ends when the rule is removed.
func (g *Gateway) askUser(ctx context.Context, d destination) bool {
	ask := g.currentSettings().ask
	return ask != nil && ask(ctx, d.host(), d.port) && g.needsApproval(d)
}

// awaitApproval keeps a connection waiting while the user is asked about it. It reads ahead meanwhile, because the end
// of the client's data is the only sign that the client has left.
func (g *Gateway) awaitApproval(caller client) (approved bool) {
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		if caller.stream.ReadAhead() != nil {
			cancel()
		}
	}()
	approved = g.askUser(ctx, caller.dest)
	// A deadline in the past stops ReadAhead. Setting it fails only on a closed connection, which the next read
	// reports.
	_ = caller.conn.SetReadDeadline(time.Unix(1, 0))
	<-watched
	_ = caller.conn.SetReadDeadline(time.Time{})
	return approved
}

// awaitRequestApproval is like awaitApproval, for a request sent to the gateway as an HTTP proxy. An approval lasts
// until the client sends a request for another destination.
func (g *Gateway) awaitRequestApproval(r *http.Request, dest destination, tracker *requestTracker) (destination, *failure) {
	if !g.needsApproval(dest) {
		return dest, nil
	}
	approved := dest
	approved.approved = true
	if _, f := g.checkRequestRules(approved, r); f != nil {
		return dest, f
	}
	dest.approved = tracker.isCurrent(approved) || g.askUser(r.Context(), dest)
	return dest, nil
}
