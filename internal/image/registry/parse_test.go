package registry

import (
	"net/url"
	"strings"
	"testing"
)

// references has the full spelling of each, or "" for one that is refused.
func references() map[string]string {
	digest := "sha256:" + strings.Repeat("a", 64)
	return map[string]string{
		"debian":                      "docker.io/library/debian:latest",
		"index.docker.io/debian:12.1": "docker.io/library/debian:12.1",
		"ann/my__app:V1":              "docker.io/ann/my__app:V1",
		"localhost:5000":              "docker.io/library/localhost:5000",
		"registry-1.docker.io/debian": "docker.io/library/debian:latest",
		"localhost/a":                 "localhost/a:latest",
		"Reg.Example:5000/a/b/c":      "reg.example:5000/a/b/c:latest",
		"[::1]:5000/a":                "[::1]:5000/a:latest",
		"a:1@" + digest:               "docker.io/library/a@" + digest,

		"": "", "Debian": "", "a:": "", "a:-x": "", "a:b/c": "", "a//b": "", "r.example/../a": "", "a@sha256:abc": "", "a?b": "",
		"https://r.example/a": "", "r.example#/a": "", ":80/a": "", "a:1:2": "", strings.Repeat("a", maxRef+1): "",
	}
}

func TestParse(t *testing.T) {
	for in, want := range references() {
		if got, err := Parse(in); (err == nil) != (want != "") || err == nil && got.String() != want {
			t.Errorf("%q: got %v, %v; want %q", in, got, err, want)
		}
	}
}

func FuzzReference(f *testing.F) {
	for in := range references() {
		f.Add(in)
	}
	f.Fuzz(func(t *testing.T, in string) {
		r, err := Parse(in)
		if err != nil {
			return
		}
		if again, err := Parse(r.String()); len(r.String()) <= maxRef && (err != nil || again != r) {
			t.Fatalf("%v reads back as %v, %v", r, again, err)
		}
		path := "/v2/" + r.Repository + "/manifests/" + r.Tag
		if u, err := url.Parse("https://" + r.Registry + path); err != nil || u.Host != r.Registry || u.JoinPath().Path != path {
			t.Fatalf("%v leads to %v, %v", r, u, err)
		}
	})
}
