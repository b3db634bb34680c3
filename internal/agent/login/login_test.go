package login

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A bench is one store, and an issuer on loopback that counts its posts.
type bench struct {
	*testing.T
	dir    string
	host   host.Host
	login  spec.Login
	issuer *httptest.Server
	posts  atomic.Int32
}

const goodAnswer = `{"access_token": "access-2", "refresh_token": "refresh-2", "expires_in": 3600}`

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func claudeFile(n int, left time.Duration) string {
	return fmt.Sprintf(`{"other": [1], "claudeAiOauth": {"accessToken": "access-%d", "refreshToken": "refresh-%[1]d", "expiresAt": %d, "kept": true}}`,
		n, time.Now().Add(left).UnixMilli())
}

func newBench(t *testing.T, issue http.HandlerFunc) *bench {
	t.Parallel()
	b := &bench{T: t, dir: t.TempDir()}
	agentDir := filepath.Join(b.dir, "agent")
	b.must(os.Mkdir(agentDir, 0o700))
	b.login = spec.Login{Entry: claudeLoginField, Store: spec.LoginStore{Format: spec.ClaudeLogin, File: agentDir + "/store.json", LockDir: agentDir}}
	b.write(claudeFile(1, time.Minute))
	b.issuer = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.posts.Add(1)
		issue(w, r)
	}))
	t.Cleanup(b.issuer.Close)
	return b
}

func (b *bench) must(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b *bench) write(content string) { b.must(replaceFile(b.login.Store.File, []byte(content))) }

func (b *bench) read() string {
	content, err := os.ReadFile(b.login.Store.File)
	b.must(err)
	return string(content)
}

// installSecurity puts a script in the place of macOS's security. A shell writes it, because a program that this process
// had open for writing could be busy while another test forks.
func (b *bench) installSecurity(script string) {
	b.must(exec.Command("sh", "-c", `printf %s "$1" >"$0"; chmod +x "$0"`, b.dir+"/security", script).Run())
	b.host.Environ = []string{"PATH=" + b.dir + ":/usr/bin:/bin"}
}

// RoundTrip sends every request to the bench's issuer.
func (b *bench) RoundTrip(r *http.Request) (*http.Response, error) {
	r.URL = &url.URL{Scheme: "http", Host: b.issuer.Listener.Addr().String(), Path: r.URL.Path}
	return (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
}

// open returns the Source of one more supervisor.
func (b *bench) open() *Source {
	s, _, err := Open(b.Context(), b.host, filepath.Join(b.dir, "shared"), b.login)
	b.must(err)
	s.transport = func() (http.RoundTripper, error) { return b, nil }
	return s
}

func (b *bench) want(s *Source, refused, token string, posts int32) error {
	b.Helper()
	got, err := s.Token(b.Context(), refused)
	if got != token || b.posts.Load() != posts {
		b.Errorf("got %s after %d posts, want %s after %d: %v", got, b.posts.Load(), token, posts, err)
	}
	return err
}

func TestManySupervisorsRefreshOnce(t *testing.T) {
	b := newBench(t, answer(200, goodAnswer))
	var all sync.WaitGroup
	for _, s := range []*Source{b.open(), b.open(), b.open(), b.open()} {
		all.Go(func() { _ = b.want(s, "", "access-2", 1) })
	}
	all.Wait()
	for _, part := range []string{`"other":[1]`, `"kept":true`, "refresh-2"} {
		if !strings.Contains(b.read(), part) {
			t.Errorf("no %s in %s", part, b.read())
		}
	}
	if left, _ := filepath.Glob(b.dir + "/agent*/.*"); len(left) > 0 {
		t.Errorf("%q is left behind", left)
	}
}

func TestEachFormatIsRefreshedInItsOwnWay(t *testing.T) {
	expired := "e30." + "eyJleHAiOjF9" + ".signature" // {"exp":1}
	for format, c := range map[spec.LoginFormat][3]string{
		spec.CodexLogin:    {codexLoginField, `{"tokens": {"access_token": "` + expired + `", "refresh_token": "r"}}`, `"refresh_token":"r"`},
		spec.OpenCodeLogin: {OpenCodeChatGPT, `{"openai": {"type": "oauth", "access": "a", "refresh": "r", "expires": 1}}`, "refresh_token=r"},
		spec.GeminiLogin:   {"google", "\ufeff" + `{"access_token": "a", "refresh_token": "r", "expiry_date": 1}` + "\r\n", "refresh_token=r"},
	} {
		t.Run(string(format), func(t *testing.T) {
			b := newBench(t, func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), c[2]) {
					fmt.Fprint(w, goodAnswer)
				}
			})
			b.login.Store.Format, b.login.Entry = format, c[0]
			b.write(c[1])
			b.must(b.want(b.open(), "", "access-2", 1))
			b.must(b.want(b.open(), "", "access-2", 1))
		})
	}
}

func TestAPostIsRepeatedOnlyIfItHadNoEffect(t *testing.T) {
	for name, c := range map[string]struct {
		issue http.HandlerFunc
		posts int32
	}{
		"dropped":       {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, 1},
		"timed out":     {answer(504, ""), 1},
		"cut short":     {answer(200, `{"access_tok`), 1},
		"invalid_grant": {answer(400, `{"error": "invalid_grant"}`), 1},
		"busy":          {answer(429, ""), 2},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, c.issue)
			before := b.read()
			first, second := b.want(b.open(), "", "access-1", 1), b.want(b.open(), "", "access-1", c.posts)
			if first == nil || second == nil || b.read() != before {
				t.Errorf("got %v, %v and %s", first, second, b.read())
			}
		})
	}
}

func TestAnIssuerThatCannotBeReachedSpendsNothing(t *testing.T) {
	b := newBench(t, answer(200, goodAnswer))
	offline := b.open()
	offline.transport = func() (http.RoundTripper, error) {
		return &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errors.New("offline") }}, nil
	}
	_ = b.want(offline, "", "access-1", 0)
	b.must(b.want(b.open(), "", "access-2", 1))
}

func TestANewLoginIsNotOverwritten(t *testing.T) {
	var b *bench
	b = newBench(t, func(w http.ResponseWriter, _ *http.Request) {
		b.write(claudeFile(7, time.Hour))
		fmt.Fprint(w, goodAnswer)
	})
	b.must(b.want(b.open(), "", "access-7", 1))
}

func TestAStoreThatCannotBeWrittenIsNotRefreshed(t *testing.T) {
	b := newBench(t, answer(200, goodAnswer))
	b.login.Store.Service = "An item that is read-only"
	script := `#!/bin/sh
test "$1" = find-generic-password && cat ` + b.login.Store.File
	b.installSecurity(script)
	if err := b.want(b.open(), "", "access-1", 0); err == nil {
		t.Error("the failure was not reported")
	}
}

func TestAnAnswerOutlastsAFailedWrite(t *testing.T) {
	var b *bench
	b = newBench(t, func(w http.ResponseWriter, _ *http.Request) {
		b.write("half a fi")
		fmt.Fprint(w, goodAnswer)
	})
	_ = b.want(b.open(), "", "access-1", 1)
	b.write(claudeFile(1, time.Minute))
	b.must(b.want(b.open(), "", "access-2", 1))
}

func TestTheAgentsLockIsHeldAndRespected(t *testing.T) {
	var b *bench
	b = newBench(t, func(w http.ResponseWriter, _ *http.Request) {
		for _, lock := range []string{"/agent/.oauth_refresh.lock", "/agent.lock"} {
			if info, err := os.Stat(b.dir + lock); err != nil || time.Since(info.ModTime()) > refreshLockStale {
				t.Errorf("%s is not held: %v", lock, err)
			}
		}
		fmt.Fprint(w, goodAnswer)
	})
	lock := b.dir + "/agent/.oauth_refresh.lock"
	b.must(os.Mkdir(lock, 0o700))
	waiting := b.open()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := waiting.Token(ctx, ""); !errors.Is(err, safefs.ErrLocked) || b.posts.Load() > 0 {
		t.Errorf("under the agent's lock, got %v", err)
	}
	b.must(os.Chtimes(lock, time.Time{}, time.Now().Add(-2*refreshLockStale)))
	b.must(b.want(b.open(), "", "access-2", 1))
}

func TestRefusalsCannotKeepALoginTurningOver(t *testing.T) {
	b := newBench(t, answer(200, goodAnswer))
	b.write(claudeFile(1, time.Hour))
	b.must(b.want(b.open(), "", "access-1", 0))
	b.must(b.want(b.open(), "access-1", "access-2", 1))
	b.must(b.want(b.open(), "access-2", "access-2", 1))
}

func TestAShortLivedTokenIsNotRefreshedAtOnce(t *testing.T) {
	b := newBench(t, answer(200, strings.Replace(goodAnswer, "3600", "280", 1)))
	b.must(b.want(b.open(), "", "access-2", 1))
	b.must(b.want(b.open(), "", "access-2", 1))
}

// A script stands in for macOS's security, and keeps the item in a file, in hexadecimal as security may print it.
func TestAKeychainItemIsRefreshedThroughSecurity(t *testing.T) {
	b := newBench(t, answer(200, goodAnswer))
	item := b.dir + "/item"
	b.must(os.WriteFile(item, []byte(claudeFile(1, time.Minute)), 0o600))
	script := `#!/bin/sh
case "$*" in
"find-generic-password -a ann -s An item -w") cat "$ITEM" ;;
-i) sed -n 's/^add-generic-password -U -a "ann" -s "An item" -X //p' >"$ITEM" ;;
*) exit 44 ;;
esac`
	b.installSecurity(script)
	b.host.Environ = append(b.host.Environ, "ITEM="+item)
	b.login.Store.File, b.login.Store.Service, b.login.Store.Account = "", "An item", "ann"
	b.must(b.want(b.open(), "", "access-2", 1))
	b.must(b.want(b.open(), "", "access-2", 1))
}

func FuzzStore(f *testing.F) {
	f.Add([]byte(claudeFile(1, 0)))
	f.Add([]byte(`{"tokens": {"access_token": "e30.e30.x", "id_token": 1}, "openai": {"type": "oauth", "access": "a"}, "access_token": "a"}`))
	f.Add([]byte(`{"copilotTokens": {"a": "t", "b": {"token": "t"}}, "groq": {"type": "api_key", "key": "k"}}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		_, _ = parseAnswer(http.StatusOK, content)
		for _, format := range []spec.LoginFormat{spec.ClaudeLogin, spec.CodexLogin, spec.OpenCodeLogin, spec.GeminiLogin, spec.PiLogin, spec.CopilotLogin} {
			credentials, rest := Split(format, content)
			again, _ := Split(format, rest)
			if again != nil || credentials == nil && !bytes.Equal(rest, content) {
				t.Errorf("%s: %q is split into %q and %q", format, content, credentials, rest)
			}
		}
	})
}

func FuzzGeminiKey(f *testing.F) {
	for _, seed := range []string{"", "::", "01:02:03", "zz:zz:zz"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if key := GeminiKey(content, "paddock", "tester"); key != nil {
			t.Errorf("%q passes for a file with the key %q", content, key)
		}
	})
}
