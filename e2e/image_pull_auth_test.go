package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/lab/oci"
)

// busyOnce answers with the status to the first request whose path has the part.
func busyOnce(status int, part string, next http.Handler) http.Handler {
	var refused atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, part) || refused.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(status)
	})
}

// needsToken answers with the challenge to every request that lacks the token.
func needsToken(token, challenge string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", challenge)
		w.WriteHeader(http.StatusUnauthorized)
	})
}

func redirectsTo(host string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "https://"+host+r.URL.Path+"?signature=made-up", http.StatusTemporaryRedirect)
	})
}

// refreshService gives the token "own" for the refresh token "made-up-refresh".
func refreshService(w http.ResponseWriter, r *http.Request) {
	if r.PostFormValue("refresh_token") != "made-up-refresh" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	io.WriteString(w, `{"access_token":"own"}`)
}

func logInTo(l *lab.Lab, hosts ...string) {
	var entries []string
	for _, host := range hosts {
		entries = append(entries, fmt.Sprintf(`%q:{"identitytoken":"made-up-refresh"}`, host))
	}
	l.WriteFile("~/.docker/config.json", `{"auths":{`+strings.Join(entries, ",")+`}}`)
}

func TestImagePullWaitsForABusyRegistry(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry := busyOnce(http.StatusServiceUnavailable, oci.Digest(oci.Gzip(img.Layers[0])), registryWith(img))
	registry = busyOnce(http.StatusTooManyRequests, "/manifests/", registry)
	l.Serve("registry.example", needsToken("own", `Bearer realm="https://auth.example/token"`, registry))
	l.Serve("auth.example", busyOnce(http.StatusServiceUnavailable, "/token", http.HandlerFunc(refreshService)))
	logInTo(l, "registry.example")
	pulls(t, l, "registry.example/team/app", img)
}

func TestImagePullGivesUpOnABusyRegistry(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry, layer := registryWith(img), oci.Digest(oci.Gzip(img.Layers[0]))
	var requests atomic.Int32
	l.Serve("registry.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, layer) {
			registry.ServeHTTP(w, r)
			return
		}
		requests.Add(1)
		w.Header().Set("Retry-After", "86400")
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	pullFails(t, l, "registry.example/team/app", "registry.example answered 503", "try again later")
	if requests.Load() != 1 {
		t.Errorf("the layer was asked for %d times", requests.Load())
	}
}

func TestImagePullAnswersA401AfterARedirectWithoutTheLogin(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry := registryWith(img)
	stranger := func(name string, next http.Handler) {
		l.Serve(name, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			given := r.Header.Get("Authorization")
			if r.Method != http.MethodGet || given != "" && given != "Bearer anonymous" {
				t.Errorf("%s got a %s with %q", name, r.Method, given)
			}
			next.ServeHTTP(w, r)
		}))
	}
	stranger("store.example", needsToken("anonymous", `Bearer realm="https://store-auth.example/",scope="repository:mirror/app:pull"`, registry))
	stranger("store-auth.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("scope") != "repository:mirror/app:pull" {
			w.WriteHeader(http.StatusForbidden)
		}
		io.WriteString(w, `{"token":"anonymous"}`)
	}))
	stranger("shut-store.example", needsToken("never given", `Basic realm="lab"`, registry))
	const challenge = `Bearer realm="https://auth.example/token"`
	l.Serve("auth.example", http.HandlerFunc(refreshService))
	l.Serve("private.example", needsToken("own", challenge, redirectsTo("store.example")))
	l.Serve("open.example", redirectsTo("store.example"))
	l.Serve("shut.example", needsToken("own", challenge, redirectsTo("shut-store.example")))
	logInTo(l, "private.example", "open.example", "shut.example", "store.example")

	pulls(t, l, "private.example/team/app", img)
	pulls(t, l, "open.example/team/app", img)
	pullFails(t, l, "shut.example/team/app", "shut-store.example answered 401")
}

func TestImagePullLooksForALoginOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry, paths := registryWith(img), http.NewServeMux()
	registry.Push("open", "latest", img)
	paths.Handle("/", registry)
	paths.Handle("/v2/team/", needsToken("own", `Bearer realm="https://registry.example/token"`, registry))
	paths.HandleFunc("/token", refreshService)
	l.Serve("registry.example", paths)
	l.WriteFile("~/bin/docker-credential-lab", `#!/bin/sh
echo asked >>~/asked
echo '{"Username":"<token>","Secret":"made-up-refresh"}'`)
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.WriteFile("~/.docker/config.json", `{"credsStore":"lab"}`)

	pulls(t, l, "registry.example/open", img)
	l.Sh("test ! -e ~/asked").OK()
	pulls(t, l, "registry.example/team/app", img)
	if got := l.Sh("cat ~/asked").OK(); got != "asked" {
		t.Errorf("the helper's log is %q", got)
	}
}

func TestImagePullChecksTheTokenService(t *testing.T) {
	t.Parallel()
	l, img := lab.New(t), oci.Of(oci.File("a", "1"))
	registry, tokens := registryWith(img), http.NewServeMux()
	tokens.HandleFunc("/good", refreshService)
	tokens.Handle("/moved", http.RedirectHandler("/good", http.StatusTemporaryRedirect))
	tokens.Handle("/elsewhere", redirectsTo("stranger.example"))
	tokens.Handle("/empty", lab.Text(`{"refresh_token":"made-up"}`))
	l.Serve("auth.example", tokens)
	l.Serve("stranger.example", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the login followed a redirect") }))
	for _, path := range []string{"moved", "elsewhere", "empty"} {
		l.Serve(path+".example", needsToken("own", `Bearer realm="https://auth.example/`+path+`"`, registry))
	}
	localTokens := httptest.NewServer(tokens)
	defer localTokens.Close()
	localRegistry := func(realm string) string {
		server := httptest.NewServer(needsToken("own", `Bearer realm="`+realm+`/good"`, registry))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	byAddress, byName := localRegistry(localTokens.URL), localRegistry(strings.Replace(localTokens.URL, "127.0.0.1", "localhost", 1))
	logInTo(l, "moved.example", "elsewhere.example", "empty.example", byAddress, byName)

	pulls(t, l, "moved.example/team/app", img)
	pullFails(t, l, "elsewhere.example/team/app", "another host")
	pullFails(t, l, "empty.example/team/app", "no token")
	pulls(t, l, byName+"/team/app", img)
	pullFails(t, l, byAddress+"/team/app", "private", "docker-daemon:")
}
