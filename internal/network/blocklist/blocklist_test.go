package blocklist

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func serve(t *testing.T, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server
}

func TestListIsFetchedCachedAndRefreshed(t *testing.T) {
	var body atomic.Pointer[string]
	var asked, sent atomic.Int32
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		asked.Add(1)
		etag := fmt.Sprintf("%q", *body.Load())
		if _, password, _ := r.BasicAuth(); password != "hunter2" || *body.Load() == "" {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if r.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
		} else {
			sent.Add(1)
			w.Header().Set("ETag", etag)
			fmt.Fprint(w, *body.Load())
		}
	})
	c := New(host.Host{}, t.TempDir())
	s := policy.Source{URL: strings.Replace(server.URL, "//", "//me:hunter2@", 1) + "/l?key=hunter2", Refresh: time.Hour}
	load := func(step, name, wantNotice string, wantAsked, wantSent int32) {
		l, notice, err := c.Load(t.Context(), s)
		if err != nil {
			t.Errorf("%s: %v", step, err)
			return
		}
		rule, listed := l.Match(name)
		if !listed || rule.List != server.URL+"/l?..." || (notice == "") != (wantNotice == "") || !strings.Contains(notice, wantNotice) ||
			strings.Contains(notice, "hunter2") || asked.Load() != wantAsked || sent.Load() != wantSent {
			t.Errorf("%s: %q in %q, notice %q, asked %d, sent %d", step, rule, rule.List, notice, asked.Load(), sent.Load())
		}
	}
	age := func() { _ = os.Chtimes(c.path(s, ".list"), time.Time{}, time.Now().Add(-2*time.Hour)) }

	body.Store(new(""))
	if _, _, err := c.Load(t.Context(), s); err == nil || strings.Contains(err.Error(), "hunter2") || !c.Status(s).Fetched.IsZero() {
		t.Fatalf("never fetched: %v", err)
	}
	body.Store(new("a.test"))
	var starts sync.WaitGroup
	for range 8 {
		starts.Go(func() { load("at once", "a.test", "", 2, 1) })
	}
	starts.Wait()
	age()
	load("unchanged", "a.test", "", 3, 1)
	load("fresh again", "a.test", "", 3, 1)
	age()
	body.Store(new("<html>"))
	load("an error page", "a.test", "web page", 4, 2)
	load("resting", "a.test", "web page", 4, 2)

	body.Store(new("b.test"))
	if status, err := c.Refresh(t.Context(), s); err != nil || status.Names != 1 || status.ETag != `"b.test"` || status.Error != "" {
		t.Errorf("forced: %+v, %v", status, err)
	}
	load("refreshed", "b.test", "", 5, 3)
	if err := replaceFile(c.path(s, ".list"), []byte(magic+"damaged beyond repair")); err != nil {
		t.Fatal(err)
	}
	load("damaged", "b.test", "", 6, 4)
	server.Close()
	if status, err := c.Refresh(t.Context(), s); err == nil || status.Names != 1 || strings.Contains(fmt.Sprint(err, status), "hunter2") {
		t.Errorf("with the server gone: %+v, %v", status, err)
	}
}

func TestHostsProxyAndCA(t *testing.T) {
	plain := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a.test") })
	secure := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/down" {
			http.Redirect(w, r, plain.URL, http.StatusFound)
		}
		fmt.Fprint(w, "a.test")
	}))
	defer secure.Close()
	roots := filepath.Join(t.TempDir(), "ca.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ env, url, want string }{
		{"SSL_CERT_FILE=" + roots, secure.URL, "<nil>"},
		{"A=b", secure.URL, "unknown authority"},
		{"SSL_CERT_FILE=" + roots, secure.URL + "/down", "plain HTTP"},
		{"HTTP_PROXY=" + plain.URL, "http://lists.invalid/", "<nil>"},
	} {
		if _, err := fetch(t.Context(), host.Host{Environ: []string{c.env}}, c.url, nil, longTimeouts); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s with %s: %v", c.url, c.env, err)
		}
	}
}

func TestServerThatHangs(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/midway" {
			fmt.Fprintln(w, "a.test")
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	const short = 50 * time.Millisecond
	for path, timeouts := range map[string]fetchTimeouts{"/": {short, time.Hour}, "/midway": {time.Hour, short}} {
		if _, err := fetch(t.Context(), host.Host{}, server.URL+path, nil, timeouts); !strings.Contains(fmt.Sprint(err), "after 50ms") {
			t.Errorf("%s: %v", path, err)
		}
	}
}
