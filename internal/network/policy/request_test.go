package policy

import (
	"net/url"
	"path"
	"strings"
	"testing"
)

func TestCanonicalPath(t *testing.T) {
	for in, want := range map[string]string{
		"/": "/", "/a/": "/a/", "/a?x=/../;": "/a", "/%61%7e%40": "/a~@", "/ü%c3%bc": "/%C3%BC%C3%BC", "/a b": "/a%20b",
		"/100%25": "/100%25", "/.well-known/a..b": "/.well-known/a..b",
	} {
		if got, err := CanonicalPath(in); got != want || err != nil {
			t.Errorf("%q: got %q, %v; want %q", in, got, err, want)
		}
	}
	for in := range strings.FieldsSeq(`* a http://x/a //a /a//b /a/./b /a/.. /a/%2e%2E/b /a/.%2e /a/..%20/b /a/... /a%2fb /a%5Cb /a\b
		/a;x /a/..;/b /a%3bx /a#b /a%3fb /a%00 /a%0d%0a /a%09 /a%252e /a%25u002e /a%u002e /a% /a%zz /%c0%ae /a/．． /a／b /a/％2e /` +
		strings.Repeat("a", maxPath)) {
		if got, err := CanonicalPath(in); err == nil {
			t.Errorf("%q passes as %q", in, got)
		}
	}
}

func TestRequests(t *testing.T) {
	for _, c := range []struct{ rules, allowed, refused string }{
		{"allow x.com/a/** GET", "GET/a GET/a/ GET/a/b/c", "GET/ab GET/A/b get/a POST/a GET/"},
		{"allow x.com/*/b*.json", "PUT/a/b.json PUT/a/b.1.json", "PUT/a/c/b.json PUT/b.json PUT/a/b/.json"},
		{"allow x.com/**/z", "GET/z GET/z/a/z", "GET/z/a"},
		{"allow x.com GET,deny x.com", "GET/", "POST/"},
		{"allow x.com,deny x.com POST", "GET/", "POST/ post/"},
		{"allow x.com/a/** GET,deny x.com/a/**", "", "GET/a"},
		{"allow x.com,deny x.com/keys", "GET/keys/a GET/keyss", "GET/keys GET/keys/ GET/KEYS GET/%6beys GET/keys. GET/keys%20 GET/ｋeyſ"},
		{"allow x.com:443,deny x.com/a/**", "GET/b", "GET/a/b"},
		{"allow x.com/a/b/**,deny x.com/a/**", "GET/a/b/c", "GET/a/c GET/a/B/c"},
	} {
		p := New(layer(t, "test", strings.Split(c.rules, ",")...))
		for want, requests := range map[bool]string{true: c.allowed, false: c.refused} {
			for request := range strings.FieldsSeq(requests) {
				method, target, _ := strings.Cut(request, "/")
				canonical, err := CanonicalPath("/" + target)
				if got := p.Request("x.com", 443, method, canonical); err != nil || got.Allowed() != want || !p.Inspects("x.com", 443) {
					t.Errorf("%s: %s is %v, %v", c.rules, request, got, err)
				}
			}
		}
	}
}

func TestNoInspectionWhereItChangesNothing(t *testing.T) {
	for _, rules := range []string{"allow x.com,allow x.com/a", "allow x.com,deny x.com:443/a", "allow x.com,deny y.com/a"} {
		if New(layer(t, "test", strings.Split(rules, ",")...)).Inspects("x.com", 22) {
			t.Errorf("%s: port 22 is inspected", rules)
		}
	}
}

func FuzzCanonicalPath(f *testing.F) {
	for _, s := range []string{"/a/%2e/b?c", "/ü/%25/", "/a;b"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		canonical, err := CanonicalPath(s)
		if err != nil {
			return
		}
		if again, err := CanonicalPath(canonical); again != canonical {
			t.Fatalf("%q gives %q, which gives %q, %v", s, canonical, again, err)
		}
		raw, _, _ := strings.Cut(s, "?")
		decoded, _ := url.PathUnescape(raw)
		if same, _ := url.PathUnescape(canonical); same != decoded || strings.Count(decoded, "/") != strings.Count(raw, "/") ||
			strings.TrimSuffix(path.Clean(decoded), "/") != strings.TrimSuffix(decoded, "/") {
			t.Fatalf("%q passes as %q, but a server reads %q", s, canonical, decoded)
		}
	})
}
