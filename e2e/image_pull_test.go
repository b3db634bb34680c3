package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/oci"
)

func registryWith(img oci.Image) oci.Registry {
	registry := oci.NewRegistry()
	registry.Push("team/app", "latest", img)
	return registry
}

func pulls(t *testing.T, l *lab.Lab, ref string, want oci.Image) {
	t.Helper()
	if got := l.Paddock("image", "pull", ref).OK(); got != want.ID() {
		t.Errorf("%s is %s, want %s", ref, got, want.ID())
	}
}

func pullFails(t *testing.T, l *lab.Lab, ref string, says ...string) {
	t.Helper()
	r := l.Paddock("image", "pull", ref)
	if mentions(t, r.Stderr, says...); r.Status != 125 || strings.Count(r.Stderr, "\n") != 2 || strings.Contains(r.Stderr, "made-up") {
		t.Errorf("%v", r)
	}
}

func TestImagePullTakesThisMachinesPlatform(t *testing.T) {
	t.Parallel()
	l, registry := lab.New(t), oci.NewRegistry()
	l.Serve("registry-1.docker.io", registry)
	img, foreign := oci.Of(oci.File("a", "1")), oci.Image{Arch: "s390x"}
	img.Pack = oci.Zstd
	digest := registry.Push("library/app", "1", foreign, img)
	registry.Push("library/app", "foreign", foreign)
	pulls(t, l, "app:1", img)
	pulls(t, l, "app@"+digest, img)
	pullFails(t, l, "app:foreign", "linux/s390x")
	pullFails(t, l, "app:2", "404", "docker-daemon:")
	pullFails(t, l, "App", "small letters")
	pullFails(t, l, "absent.example/app", "absent.example", "HTTPS_PROXY")
}

func TestImagePullChecksEveryDigest(t *testing.T) {
	t.Parallel()
	l, img, registry := lab.New(t), oci.Of(oci.File("a", "1")), oci.NewRegistry()
	ref := "registry.example/app@" + registry.Push("app", "1", img)
	// A pull asks for an index, a manifest, a config and a layer. All answers from one of them on get a byte changed.
	var honest atomic.Int32
	l.Serve("registry.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		if registry.ServeHTTP(answer, r); honest.Add(-1) < 0 {
			answer.Body.Bytes()[4] ^= 1
		}
		w.Write(answer.Body.Bytes())
	}))
	for n := range int32(4) {
		honest.Store(n)
		pullFails(t, l, ref, "does not match its digest")
	}
	if list := l.Paddock("image", "list", "--json").OK(); list != "[]" {
		t.Errorf("the cache has %s", list)
	}
	honest.Store(4)
	pulls(t, l, ref, img)
}

func TestImagePullUsesDockersLogins(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry, basic := registryWith(img), base64.StdEncoding.EncodeToString([]byte("ann:made-up"))
	// Each token is good for one request.
	var token atomic.Int32
	l.Serve("auth.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		known := r.Header.Get("Authorization") == "Basic "+basic || r.PostFormValue("refresh_token") == "made-up-refresh"
		if !known || r.FormValue("scope") != "repository:team/app:pull" || r.FormValue("service") != "lab" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintf(w, `{"token":"%d"}`, token.Load())
	}))
	l.Serve("blobs.registry.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the login followed a redirect")
		}
		registry.ServeHTTP(w, r)
	}))
	l.Serve("registry.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != fmt.Sprint("Bearer ", token.Load()) {
			w.Header().Set("WWW-Authenticate", `Bearer realm="https://auth.example/token",service="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		token.Add(1)
		http.Redirect(w, r, "https://blobs.registry.example"+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	l.Serve("basic.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Basic "+basic {
			w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.ServeHTTP(w, r)
	}))
	const helper = `#!/bin/sh
[ "$1 $(cat)" = "get registry.example" ] || { echo credentials not found in native keychain; exit 1; }
echo '{"Username":"ann","Secret":"made-up"}'`
	l.WriteFile("~/bin/docker-credential-lab", helper)
	l.WriteFile("bin/docker-credential-planted", helper)
	l.Setenv("PATH", l.Path("bin")+":"+l.Path("~/bin")+":"+l.Getenv("PATH"))

	pullFails(t, l, "registry.example/team/app", "401", "docker login registry.example")
	for _, c := range []struct{ host, config, refusal string }{
		{"registry.example", `{"auths":{"registry.example":{"auth":"` + basic + `"}}}`, ""},
		{"registry.example", `{"auths":{"other.example":{"auth":"` + basic + `"}}}`, "docker login"},
		{"registry.example", `{"auths":{"registry.example":{"identitytoken":"made-up-refresh"}}}`, ""},
		{"registry.example", `{"credsStore":"lab"}`, ""},
		{"registry.example", `{"credsStore":"absent","credHelpers":{"registry.example":"lab"}}`, ""},
		{"registry.example", `{"credsStore":"planted"}`, "docker-credential-planted"},
		{"registry.example", `{"auths":made-up}`, "config.json is damaged"},
		{"basic.example", `{"auths":{"https://basic.example/v1/":{"auth":"` + basic + `"}}}`, ""},
		{"basic.example", `{"credsStore":"lab"}`, "docker login basic.example"},
	} {
		if l.WriteFile("~/.docker/config.json", c.config); c.refusal != "" {
			pullFails(t, l, c.host+"/team/app", c.refusal)
		} else {
			pulls(t, l, c.host+"/team/app", img)
		}
	}
}

func TestImagePullHasPlainHTTPOnlyOnLoopback(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry := registryWith(img)
	local := httptest.NewServer(registry)
	defer local.Close()
	l.Host("plain.example").HTTP(5000, registry)
	l.Serve("to-plain.example", http.RedirectHandler("http://plain.example:5000/", http.StatusFound))
	l.Serve("to-local.example", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", `Bearer realm="`+local.URL+`"`)
		w.WriteHeader(http.StatusUnauthorized)
	}))
	pullFails(t, l, "plain.example:5000/team/app", "HTTP response to HTTPS")
	pullFails(t, l, "to-plain.example/team/app", "plain HTTP")
	pullFails(t, l, "to-local.example/team/app", "loopback")
	pulls(t, l, local.Listener.Addr().String()+"/team/app", img)
}

func TestImagePullBehindACompanysProxyAndCA(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	proxy := &companyProxy{behind: l.Host()}
	l.Host("proxy.corp").HTTP(3128, proxy)
	// Its certificate is for example.com, a name that only the proxy can reach, and no CA of the machine's has signed it.
	server := &httptest.Server{Listener: proxy.behind.Listen(443), Config: &http.Server{Handler: registryWith(img), ErrorLog: log.New(io.Discard, "", 0)}}
	server.StartTLS()
	defer server.Close()
	l.Setenv("HTTPS_PROXY", "http://"+strings.Replace(proxyLogin, "/", "%2F", 1)+"@proxy.corp:3128")
	pullFails(t, l, "example.com/team/app", "unknown authority", "SSL_CERT_FILE")
	l.Setenv("SSL_CERT_FILE", l.WriteFile("~/company.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))))
	pulls(t, l, "example.com/team/app", img)
	mentions(t, proxy.log(), "CONNECT example.com:443")
	l.Setenv("NO_PROXY", "example.com")
	pullFails(t, l, "example.com/team/app", "no such host")
}

// halting serves an image with one large layer. Unless a request is for a range, it sends half of that, and calls halt.
func halting(l *lab.Lab, halt func(*http.Request)) (img oci.Image, requests *atomic.Int64) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	img, requests = oci.Of(oci.File("noise", string(noise))), new(atomic.Int64)
	img.Pack = slices.Clone
	registry, layer := registryWith(img), img.Layers[0]
	l.Serve("registry.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, oci.Digest(layer)) {
			registry.ServeHTTP(w, r)
			return
		}
		if requests.Add(1); r.Header.Get("Range") != "" {
			registry.ServeHTTP(w, r)
			return
		}
		rest := bytes.NewReader(layer)
		io.CopyN(w, rest, rest.Size()/2)
		_ = http.NewResponseController(w).Flush()
		halt(r)
		io.Copy(w, rest)
	}))
	return img, requests
}

func TestImagePullGoesOnAfterABreak(t *testing.T) {
	t.Parallel()
	t.Run("of the connection", func(t *testing.T) {
		l := lab.New(t)
		img, _ := halting(l, func(*http.Request) { panic(http.ErrAbortHandler) })
		pulls(t, l, "registry.example/team/app", img)
	})
	t.Run("of paddock", func(t *testing.T) {
		l := lab.New(t)
		img, requests := halting(l, func(r *http.Request) { <-r.Context().Done() })
		pull := l.Command("paddock", "image", "pull", "registry.example/team/app").Start()
		l.Eventually("a part of the layer", func() bool { return l.Sh(`test -s ~/.cache/paddock/images/*/work/*/blob-*`).Status == 0 })
		l.Paddock("image", "gc").OK()
		pull.Signal(syscall.SIGKILL)
		pull.Wait()
		pulls(t, l, "registry.example/team/app", img)
		if left := l.Sh(`ls ~/.cache/paddock/images/*/work`).OK(); left != "" || requests.Load() != 2 {
			t.Errorf("%d requests, and %q is left", requests.Load(), left)
		}
	})
}

func TestImagePullsAtOnceShowProgressAndDownloadOnce(t *testing.T) {
	t.Parallel()
	l, release := lab.New(t), make(chan struct{})
	img, requests := halting(l, func(r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	})
	first, second := l.Terminal(), l.Terminal()
	first.Type("paddock image pull registry.example/team/app")
	first.WaitFor("KiB of 1.0 MiB")
	second.Type("paddock up --image registry.example/team/app")
	second.WaitFor("waiting for another paddock")
	close(release)
	first.WaitFor(img.ID())
	second.WaitFor("is up")
	if requests.Load() != 1 {
		t.Errorf("the layer was asked for %d times", requests.Load())
	}
}
