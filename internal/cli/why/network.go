package why

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func (in *inquiry) network(ctx context.Context, d destination) error {
	if d.addr.IsLoopback() || d.addr.IsUnspecified() || d.name == "localhost" || strings.HasSuffix(d.name, ".localhost") {
		in.loopback(d.port)
		return nil
	}
	rules, err := in.Policy(ctx, in.Spec.Layers)
	if err != nil {
		return err
	}
	p := rules()
	v, err := judge(p, d)
	if err != nil {
		in.Verdict, in.Reason = Refused, "this host's requests are inspected, and "+err.Error()
		return nil
	}
	in.Verdict, in.Reason = Refused, reason(v)
	if v.Outcome != policy.Unmatched {
		in.Rule, in.Layer, in.From, in.List = fmt.Sprint(v.Rule.Action, " ", v.Rule), v.Layer, v.Rule.Origin, v.Rule.List
	}
	if line, guarded := policy.Pushes(in.Spec.Pushes).Guard(d.name); guarded && v.Allowed() {
		if d.port == sshPort || d.port == gitPort {
			in.Reason = "ssh and git's own protocol are closed where pushes are limited; use an https:// address"
			in.Rule, in.Layer, in.From = "push "+line.String(), "", line.Origin
			in.undoCited()
			return nil
		}
		in.note("only HTTP and HTTPS pass, and pushes are limited by " + line.Origin)
	}
	inspected := d.name != "" && p.Inspects(d.name, d.port)
	switch {
	case inspected && d.method == "":
		in.Verdict, in.Reason = Inspected, "each request is judged by its method and path"
		in.note("ask about a URL, with --method; only HTTP and HTTPS pass on this port")
	case v.Allowed():
		in.Verdict = Allowed
	case v.Outcome == policy.Unmatched && d.name != "":
		in.noteAgents(d)
	}
	if v.Rule.Reason != "" {
		in.note("that rule is for " + v.Rule.Reason)
	}
	if v.Allowed() && d.name != "" && !v.Rule.Private {
		in.note("the name was not looked up: a private address needs an address rule too, and an address deny still applies")
	}
	return in.reverse(ctx, d, v, inspected)
}

func reason(v policy.Verdict) string {
	switch {
	case v.Allowed():
		return "a rule allows it"
	case v.Rule.List != "":
		return "it is on a blocklist"
	case v.Outcome == policy.Denied:
		return "a rule denies it"
	case v.Outcome == policy.NeedsAddressRule:
		return "an address that is private or this machine's own needs an address rule"
	}
	return v.String()
}

// judge asks what the gateway asks, and for a request finds the rule that covers that very one. Its error is for a path that is refused unread.
func judge(p *policy.Policy, d destination) (policy.Verdict, error) {
	if d.addr.IsValid() {
		return p.Address(netip.AddrPortFrom(d.addr, d.port), isOwn(d.addr)), nil
	} else if d.method == "" {
		return p.Name(d.name, d.port), nil
	}
	path, err := policy.CanonicalPath(d.target)
	if err != nil && p.Inspects(d.name, d.port) {
		return policy.Verdict{}, err
	} else if err != nil {
		return p.Name(d.name, d.port), nil
	}
	return p.Request(d.name, d.port, d.method, path), nil
}

func isOwn(a netip.Addr) bool {
	own, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(own, func(o net.Addr) bool {
		prefix, err := netip.ParsePrefix(o.String())
		return err == nil && prefix.Addr() == a.Unmap()
	})
}

// reverse finds the steps that turn v round. A new `paddock net` rule cannot be relied on to beat
// a flag or another such rule, so those are taken away first, one by one, for as long as they decide.
func (in *inquiry) reverse(ctx context.Context, d destination, v policy.Verdict, inspected bool) error {
	quiet, layers, allowed := in.Options, slices.Clone(in.Spec.Layers), v.Allowed()
	quiet.Notify = func(string) {}
	for v.Allowed() == allowed {
		switch {
		case v.Outcome == policy.NeedsAddressRule || v.Layer != config.LayerEdits && !strings.HasPrefix(v.Rule.Origin, "--"):
			verb := policy.Allow
			if allowed {
				verb = policy.Deny
			}
			in.Change = append(in.Change, in.netCommand(verb.String(), d.rule(inspected)))
			in.noteOffline(allowed)
			return nil
		case v.Layer == config.LayerEdits:
			in.Change = append(in.Change, in.netCommand("remove", v.Rule.String()))
		default:
			in.Change = append(in.Change, fmt.Sprintf("leave out the %s for %s", v.Rule.Origin, msg.Quote(v.Rule.String())))
		}
		removed := false
		for i, layer := range layers {
			layers[i].Rules = slices.DeleteFunc(slices.Clone(layer.Rules), func(r policy.Rule) bool { return layer.Name == v.Layer && r == v.Rule })
			removed = removed || len(layers[i].Rules) < len(layer.Rules)
		}
		rules, err := quiet.Policy(ctx, layers)
		if err != nil || !removed {
			return err
		}
		v, _ = judge(rules(), d) // a path that is refused unread is refused
	}
	return nil
}

func (in *inquiry) netCommand(verb, rule string) string {
	if in.question.Sandbox != "" {
		verb += " -s " + msg.Quote(in.question.Sandbox)
	}
	return "paddock net " + verb + " " + msg.Quote(rule)
}

func (in *inquiry) noteOffline(allowed bool) {
	if !allowed && slices.ContainsFunc(in.config.Settings, func(s config.Setting) bool { return s.Key == modfile.NoNetwork }) {
		in.Change = slices.Insert(in.Change, 0, "leave out --no-network")
	}
}

// noteAgents tells of the installed agents whose own hosts, the lowest layer, would allow d.
func (in *inquiry) noteAgents(d destination) {
	for _, profile := range agent.All() {
		s, _, err := in.config.Spec(config.Purpose{Agent: &profile, Looking: true})
		if err == nil && policy.New(s.Layers[0]).Name(d.name, d.port).Allowed() {
			in.note("under paddock " + profile.Name + " it is allowed, as one of that agent's own hosts")
		}
	}
}

func (in *inquiry) loopback(port uint16) {
	if bridged := func(s *spec.Spec) bool { return slices.Contains(s.HostPorts, port) }; bridged(in.Spec) {
		in.Verdict, in.Reason = Allowed, "that port of your machine's loopback appears inside"
		in.cite(modfile.HostPort, bridged)
		in.undoCited()
		return
	}
	in.Verdict, in.Reason = Private, "the sandbox has a loopback of its own, and cannot reach your machine's"
	in.Change = append(in.Change, fmt.Sprintf("start with --host-port %d", port))
}
