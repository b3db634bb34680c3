package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

func TestParseShare(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/a:b", 0o755); err != nil {
		t.Fatal(err)
	}
	h := host.Host{Home: "/home/u", RealHome: "/var/home/u"}
	for text, want := range map[string]spec.Share{
		"/data":          {Host: "/data", Guest: "/data"},
		"/data/:rw":      {Host: "/data", Guest: "/data", Writable: true},
		"~/d:/data:ro":   {Host: "/home/u/d", Guest: "/data"},
		"~/d":            {Host: "/home/u/d", Guest: "/var/home/u/d"},
		"/data:~/d:rw":   {Host: "/data", Guest: "/var/home/u/d", Writable: true},
		"a:b":            {Host: dir + "/a:b", Guest: dir + "/a:b"},
		"a:b:/x":         {Host: dir + "/a:b", Guest: "/x"},
		"":               {},
		":/x":            {},
		"/data:relative": {},
		"/data:~other/x": {},
	} {
		if got, err := parseShare(h, dir, text); got != want || (err != nil) != (want == spec.Share{}) {
			t.Errorf("%q gives %+v, %v, want %+v", text, got, err, want)
		}
	}
}

func FuzzParseShare(f *testing.F) {
	f.Add("~/a:~/../b:rw")
	f.Fuzz(func(t *testing.T, text string) {
		share, err := parseShare(host.Host{Home: "/home/u", RealHome: "/var/home/u"}, "/work", text)
		for _, path := range []string{share.Host, share.Guest} {
			if err == nil && (!filepath.IsAbs(path) || filepath.Clean(path) != path) {
				t.Fatalf("%q gives %+v", text, share)
			}
		}
	})
}
