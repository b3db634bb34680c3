package policy

import (
	"strings"
	"testing"
)

func TestPushLines(t *testing.T) {
	var lines Pushes
	for _, line := range []string{"GitHub.com./acme/shop.git agent/* refs/tags/v*", "github.com/acme/shop fix-*-done", "git.test:8443/a/b/c/ main"} {
		words := strings.Fields(line)
		p, err := ParsePush(words[0], words[1:])
		if err != nil {
			t.Fatal(err)
		}
		lines = append(lines, p)
	}
	for _, c := range []struct {
		host            string
		port            uint16
		path, ref, want string
	}{
		{"github.com", 443, "acme/shop", "refs/heads/agent/a/b", ""},
		{"github.com", 80, "Acme/SHOP.git", "refs/heads/fix-1-done", ""},
		{"github.com", 443, "acme/shop", "refs/tags/v1", ""},
		{"github.com", 443, "acme/shop", "refs/heads/agent", "only agent/* refs/tags/v* fix-*-done can"},
		{"github.com", 443, "acme/shop", "refs/heads/Agent/a", "only"},
		{"github.com", 443, "acme/shop", "refs/tags/agent/a", "only"},
		{"github.com", 443, "acme/shop", "refs/heads/agent/../main", "not a valid"},
		{"github.com", 443, "acme/shop", "HEAD", "not a valid"},
		{"github.com", 443, "acme/shop.git.git", "refs/heads/agent/a", "no push line"},
		{"github.com", 443, "acme/shop.wiki.git", "refs/heads/agent/a", "no push line"},
		{"github.com", 443, "acme/\u017fhop", "refs/heads/agent/a", "no push line"},
		{"ssh.github.com", 443, "acme/shop", "refs/heads/agent/a", "no push line"},
		{"git.test", 8443, "a/b/c.git", "refs/heads/main", ""},
		{"git.test", 8443, "a/b/C", "refs/heads/main", "no push line"},
		{"git.test", 443, "a/b/c", "refs/heads/main", "no push line"},
	} {
		if v := lines.Ref(c.host, c.port, c.path, c.ref, false); (v.Refusal == "") != (c.want == "") || !strings.Contains(v.Refusal, c.want) {
			t.Errorf("%v: %q", c, v.Refusal)
		}
		if lines.Ref(c.host, c.port, c.path, c.ref, true).Refusal == "" {
			t.Errorf("%v can be deleted", c)
		}
	}
	for name, want := range map[string]bool{"github.com": true, "www.github.com": true, "ssh.github.com": true, "api.github.com": false, "altssh.gitlab.com": false, "": false} {
		if _, got := lines.Guard(name); got != want {
			t.Errorf("Guard(%q) = %v", name, got)
		}
	}
}

func TestBadPushLines(t *testing.T) {
	for _, line := range []string{
		"x.test/a", "x.test main", "https://x.test/a main", "git@x.test:a/b main", "*.x.test/a main", "192.0.2.1/a main",
		"x.test/a/* main", "x.test/a/../b main", "x.test//a main", "x.test/a%2fb main", "x.test/a a..b", "x.test/a agent/", "x.test/a a:b",
	} {
		words := strings.Fields(line)
		if p, err := ParsePush(words[0], words[1:]); err == nil {
			t.Errorf("%q was read as %q", line, p)
		}
	}
}

func FuzzParsePush(f *testing.F) {
	f.Add("github.com:443/acme/shop.git", "agent/*")
	f.Fuzz(func(t *testing.T, repository, pattern string) {
		p, err := ParsePush(repository, []string{pattern})
		if err != nil {
			return
		}
		ref := strings.ReplaceAll(p.refs[0], "*", "x")
		if v := (Pushes{p}).Ref(p.host.name, max(p.host.port, 1), p.path+".git", ref, false); v.Refusal != "" {
			t.Errorf("%q refuses %q: %s", p, ref, v.Refusal)
		}
	})
}
