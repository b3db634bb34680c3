package policy

import (
	"net/netip"
	"strings"
	"testing"
)

func layer(t testing.TB, name string, lines ...string) Layer {
	t.Helper()
	l := Layer{Name: name}
	for _, line := range lines {
		verb, target, _ := strings.Cut(line, " ")
		r, err := ParseRule(map[string]Action{"allow": Allow, "private": Allow}[verb], target)
		if err != nil {
			t.Fatal(err)
		}
		r.Private = verb == "private"
		l.Rules = append(l.Rules, r)
	}
	return l
}

func TestDecisions(t *testing.T) {
	const pub = "203.0.113.1:443"
	for _, c := range []struct {
		rules, name, to string // layers are split by |, lowest first
		want            Outcome
	}{
		{"", "x.com", pub, Unmatched},
		{"", "", pub, Unmatched},
		{"allow x.com", "x.com", pub, Allowed},
		{"allow x.com", "a.x.com", pub, Unmatched},
		{"allow *.x.com", "x.com", pub, Unmatched},
		{"allow *.x.com", "a.b.x.com", pub, Allowed},
		{"allow *.x.com", "ax.com", pub, Unmatched},
		{"allow x.com:80", "x.com", pub, Unmatched},
		{"allow x.com,deny x.com", "x.com", pub, Denied},
		{"allow x.com:443,deny x.com", "x.com", pub, Allowed},
		{"allow a.x.com,deny x.com", "a.x.com", pub, Allowed},
		{"allow a.x.com|deny x.com", "a.x.com", pub, Denied},
		{"deny a.x.com|allow *", "a.x.com", pub, Allowed},
		{"deny 203.0.113.0/24|allow x.com", "x.com", pub, Denied},
		{"deny 203.0.113.0/24|allow *", "", pub, Denied},
		{"deny 203.0.113.1", "", "[64:ff9b::cb00:7101]:443", Denied},
		{"deny *,allow x.com", "x.com", pub, Allowed},
		{"allow 203.0.113.1|deny *", "", pub, Denied},
		{"allow 0.0.0.0/0:443,deny 203.0.113.1", "", pub, Denied},
		{"allow 203.0.113.1", "x.com", pub, Unmatched},
		{"allow *", "", pub, Allowed},
		{"allow * GET", "", pub, Unmatched},
		{"allow *|deny * POST", "", pub, Denied},
		{"allow *,deny * POST,allow 203.0.113.1", "", pub, Allowed},
		{"allow x.com/a", "x.com", pub, Allowed},
		{"allow x.com/a", "x.com", "10.0.0.1:443", NeedsAddressRule},
		{"allow x.com|deny x.com/a", "x.com", pub, Allowed},
		{"allow *", "", "10.0.0.1:443", NeedsAddressRule},
		{"allow 10.0.0.0/8|allow *", "", "10.0.0.1:443", Allowed},
		{"allow x.com,allow 10.0.0.0/8", "x.com", "[::ffff:10.0.0.1]:443", Allowed},
		{"allow x.com,allow 10.0.0.0/8:22", "x.com", "10.0.0.1:443", NeedsAddressRule},
		{"private x.com|allow *", "x.com", "10.0.0.1:443", Allowed},
		{"private x.com|deny 10.0.0.0/8", "x.com", "10.0.0.1:443", Denied},
		{"private x.com|deny x.com", "x.com", "10.0.0.1:443", Denied},
	} {
		var layers []Layer
		for part := range strings.SplitSeq(c.rules, "|") {
			layers = append(layers, layer(t, "test", strings.FieldsFunc(part, func(r rune) bool { return r == ',' })...))
		}
		p, to := New(layers...), netip.MustParseAddrPort(c.to)
		got := p.Address(to, false)
		if c.name != "" {
			got = p.Resolved(c.name, to, false)
		}
		if got.Outcome != c.want {
			t.Errorf("%s: %q at %s: %v", c.rules, c.name, c.to, got)
		}
	}
}

func TestAddressesThatNeedARule(t *testing.T) {
	p := New(layer(t, "flags", "allow x.com"))
	allowed := func(a string, own bool) bool {
		return p.Resolved("x.com", netip.AddrPortFrom(netip.MustParseAddr(a), 443), own).Allowed()
	}
	for a := range strings.FieldsSeq(`0.0.0.0 0.1.2.3 127.9.9.9 10.0.0.1 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 198.19.0.1
		192.0.0.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:a00:1::
		2001::1 fe80::1%eth0 fd00::1 fec0::1 ff02::1`) {
		if allowed(a, false) {
			t.Errorf("%s counts as public", a)
		}
	}
	for a := range strings.FieldsSeq("192.0.2.1 198.51.100.1 203.0.113.1 172.32.0.1 2001:db8::1 ::ffff:192.0.2.1 64:ff9b::c000:201") {
		if !allowed(a, false) || allowed(a, true) {
			t.Errorf("%s should be allowed unless it is the host's own", a)
		}
	}
}

func TestVerdictNamesRuleAndLayer(t *testing.T) {
	project := layer(t, "project", "deny x.com")
	project.Rules[0].Origin = "paddock.mod:3"
	v := New(project, layer(t, "flags", "allow y.com")).Name("a.x.com", 22)
	if want := `denied by "deny x.com" (project, paddock.mod:3)`; v.String() != want {
		t.Errorf("got %s, want %s", v, want)
	}
}
