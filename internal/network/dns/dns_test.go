package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// zone has the same records for every name, and counts the names that should not have reached it.
type zone struct{ leaks atomic.Int32 }

func allowed(name string) bool { return strings.TrimSuffix(name, ".") == "ok.test" }

func (z *zone) note(name string) {
	if !allowed(name) {
		z.leaks.Add(1)
	}
}

func (z *zone) LookupSRV(_ context.Context, _, _, name string) (string, []*net.SRV, error) {
	z.note(name)
	return "", []*net.SRV{{Target: "db.test.", Port: 5}}, nil
}

func (z *zone) LookupMX(_ context.Context, name string) ([]*net.MX, error) {
	z.note(name)
	return []*net.MX{{Host: "mail.test."}}, nil
}

func (z *zone) LookupTXT(_ context.Context, name string) ([]string, error) {
	z.note(name)
	return []string{strings.Repeat("t", 900)}, nil
}

func query(name string, kind dnsmessage.Type) []byte {
	b, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name), Type: kind, Class: dnsmessage.ClassINET}}}).Pack()
	if err != nil {
		panic(err)
	}
	return b
}

func TestRealClient(t *testing.T) {
	s := &Server{Names: new(Table), Upstream: new(zone), MayRelay: allowed}
	pc, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer pc.Close()
	go func() { _ = s.ServeUDP(t.Context(), pc) }()
	r := &net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, _ string) (net.Conn, error) {
		if network == "udp" {
			return net.Dial(network, pc.LocalAddr().String())
		}
		near, far := net.Pipe()
		go s.ServeTCP(t.Context(), far)
		return near, nil
	}}
	for _, c := range [][2]string{
		{"a.test.", "[198.18.1.0]"}, {"b.test.", "[198.18.1.1]"}, {"A.Test.", "[198.18.1.0]"}, {"0x7f.1.", "[]"},
	} {
		if got, _ := r.LookupHost(t.Context(), c[0]); fmt.Sprint(got) != c[1] {
			t.Errorf("%s: got %v, want %s", c[0], got, c[1])
		}
	}
	if got, err := r.LookupIP(t.Context(), "ip", "app.localhost."); len(got) != 2 || !got[0].IsLoopback() || !got[1].IsLoopback() {
		t.Errorf("localhost: %v, %v", got, err)
	}
	if got, err := r.LookupTXT(t.Context(), "ok.test."); len(got) != 1 || len(got[0]) != 900 {
		t.Errorf("a TXT record too long for UDP: %v, %v", got, err)
	}
	if got, err := r.LookupMX(t.Context(), "ok.test."); len(got) != 1 || got[0].Host != "mail.test." {
		t.Errorf("MX: %v, %v", got, err)
	}
	if _, got, err := r.LookupSRV(t.Context(), "", "", "ok.test."); len(got) != 1 || got[0].Port != 5 {
		t.Errorf("SRV: %v, %v", got, err)
	}
}

func TestFloodIsBoundedAndSparesNamesInUse(t *testing.T) {
	var table Table
	used, idle := table.Addr("used.test"), table.Addr("idle.test")
	table.MarkInUse("used.test")
	for i := range standInCount + 10 {
		name := fmt.Sprint("n", i)
		a := table.Addr(name)
		if got, _ := table.Name(a); got != name || !IsReserved(a) || a == used || a.Less(netip.MustParseAddr("198.18.1.0")) {
			t.Fatalf("%s got %s, which stands for %q", name, a, got)
		}
		if _, known := table.Name(idle); known && i == 2*maxNames {
			t.Fatal("a forgotten address still has a name")
		}
	}
	if got, _ := table.Name(used); got != "used.test" || len(table.byName) > maxNames+1 || len(table.byAddr) > maxNames+1 {
		t.Errorf("%s stands for %q, among %d names", used, got, len(table.byName))
	}
}

func FuzzQuery(f *testing.F) {
	for kind := range dnsmessage.Type(70) {
		f.Add(query("secret.ok.test.", kind))
	}
	f.Add(query("ok.test.", dnsmessage.TypeTXT))
	f.Fuzz(func(t *testing.T, query []byte) {
		z := new(zone)
		m, ok := newReply(query)
		if !ok {
			return
		}
		(&Server{Names: new(Table), Upstream: z, MayRelay: allowed}).answer(t.Context(), m)
		if reply := pack(m, maxUDPAnswer); len(reply) > maxUDPAnswer || m.Unpack(reply) != nil || z.leaks.Load() > 0 {
			t.Fatalf("reply %q, with %d names sent upstream", reply, z.leaks.Load())
		}
	})
}

func TestRestoredTableGoesOn(t *testing.T) {
	var old, restored Table
	first, second := old.Addr("first.example"), old.Addr("second.example")
	restored.Restore(old.Snapshot())
	if fresh := restored.Addr("fresh.example"); fresh == first || fresh == second || restored.Addr("first.example") != first {
		t.Errorf("after %v and %v came %v", first, second, fresh)
	}
	if name, _ := restored.Name(second); name != "second.example" {
		t.Errorf("%v now stands for %q", second, name)
	}
}
