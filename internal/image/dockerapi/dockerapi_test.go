package dockerapi

import (
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

func userWith(t *testing.T, files map[string]string, environ ...string) host.Host {
	h := host.Host{Home: t.TempDir(), Environ: environ}
	for name, content := range files {
		path := filepath.Join(h.Home, ".docker", name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	return h
}

func contextFile(kind, name, file string) string {
	return fmt.Sprintf("contexts/%s/%x/%s", kind, sha256.Sum256([]byte(name)), file)
}

func contextAt(address string) string { return `{"Endpoints":{"docker":{"Host":"` + address + `"}}}` }

// Nothing is dialled here.
func TestWhichEngineIsChosen(t *testing.T) {
	files := map[string]string{
		"config.json": `{"currentContext":"current"}`,
		contextFile("meta", "current", "meta.json"): contextAt("unix:///current"),
		contextFile("meta", "other", "meta.json"):   contextAt("unix:///other"),
	}
	for environ, want := range map[string]string{
		"":                     "unix:///current",
		"DOCKER_CONTEXT=other": "unix:///other",
		"DOCKER_CONTEXT=other DOCKER_HOST=unix:///host":           "unix:///host",
		"DOCKER_CONTEXT=default CONTAINER_HOST=unix:///container": "unix:///container",
		"DOCKER_CONTEXT=default XDG_RUNTIME_DIR=/own":             "unix:///own/podman/podman.sock",
		"DOCKER_CONFIG=/absent":                                   "unix:///var/run/docker.sock",
	} {
		found, err := endpoints(userWith(t, files, strings.Fields(environ)...))
		if err != nil || !slices.ContainsFunc(found, func(e endpoint) bool { return e.url == want }) || len(found) > 1 && found[0].origin != "" {
			t.Errorf("with %q: got %v and %v, want %s", environ, found, err, want)
		}
	}
	if _, err := endpoints(userWith(t, files, "DOCKER_CONTEXT=absent")); err == nil || !strings.Contains(err.Error(), `"absent" does not exist`) {
		t.Errorf("an absent context: %v", err)
	}
	h := userWith(t, files)
	home, _ := filepath.EvalSymlinks(h.Home)
	h.Untrusted = []string{home}
	if _, err := endpoints(h); !errors.Is(err, host.ErrUntrusted) {
		t.Errorf("settings that a sandbox can write: %v", err)
	}
}

func TestAddresses(t *testing.T) {
	h := host.Host{Untrusted: []string{"/project"}}
	for address, want := range map[string]string{
		"unix:///a b/socket":     "unix /a b/socket",
		"tcp://engine.test":      "tcp engine.test:2375",
		"[::1]:99":               "tcp [::1]:99",
		"ssh://me@engine.test":   "ssh: executable file not found",
		"npipe:////./pipe/a":     "not an engine's address",
		"tcp://engine.test/path": "not an engine's address",
		"unix:///project/socket": "within the sandbox's reach",
	} {
		r, err := endpoint{url: address}.route(h)
		if got := fmt.Sprint(r.network, " ", r.address, " ", err); !strings.Contains(got, want) || err != nil && msg.Hint(err) == "" {
			t.Errorf("%s: got %s, want %s", address, got, want)
		}
	}
}

func speaking(version string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Api-Version", version); r.URL.Path != "/_ping" {
			http.Error(w, `{"message":"asked for `+r.URL.Path+`\n\u001b[2J"}`, http.StatusNotFound)
		}
	})
}

func TestVersionIsAgreedOn(t *testing.T) {
	for version, want := range map[string]string{
		"1.41": `asked for /v1.41/images/a/json \x1b[2J`, "1.99": fmt.Sprint("/v1.", maxAPIMinor), "1.40": "API 1.41 or later", "": "API 1.41 or later",
	} {
		server := httptest.NewServer(speaking(version))
		client, err := Connect(t.Context(), userWith(t, nil, "DOCKER_HOST=tcp://"+server.Listener.Addr().String()))
		if err == nil {
			if _, err = client.Image(t.Context(), "a/../../containers/b"); errors.Is(err, ErrRefused) {
				t.Errorf("a name has led elsewhere: %v", err)
			}
			_, err = client.Image(t.Context(), "a")
		}
		if server.Close(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", version, err, want)
		}
	}
}

func TestEngineIsVerified(t *testing.T) {
	server := httptest.NewUnstartedServer(speaking("1.41"))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	address := "tcp://" + server.Listener.Addr().String()
	files := map[string]string{contextFile("meta", "far", "meta.json"): contextAt(address)}
	if _, err := Connect(t.Context(), userWith(t, files, "DOCKER_HOST="+address, "DOCKER_TLS_VERIFY=1")); !errors.Is(err, ErrNoEngine) || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("without its authority: %v", err)
	}
	files[contextFile("tls", "far", "docker/ca.pem")] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	if _, err := Connect(t.Context(), userWith(t, files, "DOCKER_CONTEXT=far")); err != nil {
		t.Errorf("with it: %v", err)
	}
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01\x00\x00\x00\x00\x00\x00\x03out\x02\x00\x00\x00\x00\x00\x00\x03err\x01\x00\x00\x00\xff\xff\xff\xffcut"))
	f.Fuzz(func(t *testing.T, input []byte) {
		read := func(from io.Reader) (string, string) {
			var stderr strings.Builder
			stdout, _ := io.ReadAll(&frameReader{from: from, stderr: &stderr})
			return string(stdout), stderr.String()
		}
		stdout, stderr := read(bytes.NewReader(input))
		if slowOut, slowErr := read(iotest.OneByteReader(bytes.NewReader(input))); slowOut != stdout || slowErr != stderr || len(stdout+stderr) > len(input) {
			t.Errorf("whole: %q and %q; in pieces: %q and %q", stdout, stderr, slowOut, slowErr)
		}
	})
}

func FuzzReports(f *testing.F) {
	f.Add(`{"stream":"a\u001b]0;b\nc"}` + "\n" + `{"errorDetail":{"message":"d\re"}}`)
	f.Fuzz(func(t *testing.T, input string) {
		safe := func(shown string) {
			if msg.Escape(shown) != shown {
				t.Errorf("%q is not escaped", shown)
			}
		}
		if err := new(Client).readProgress(strings.NewReader(input), func(p Progress) { safe(p.Layer + p.Text) }); errors.Is(err, ErrRefused) {
			safe(err.Error())
		}
	})
}

func TestSSHArguments(t *testing.T) {
	for address, want := range map[string]string{
		"ssh://engine.test":                "-- engine.test docker system dial-stdio",
		"ssh://me@[::1]:2222/":             "-l me -p 2222 -- ::1 docker system dial-stdio",
		"ssh://engine.test/run/other.sock": "-- engine.test docker --host unix:///run/other.sock system dial-stdio",
		"ssh://":                           "",
		"ssh://-v":                         "",
		"ssh://me:password@engine.test":    "",
		"ssh://engine.test/a;b":            "",
	} {
		args, ok := sshArguments(address)
		if got := strings.Join(args, " "); ok != (want != "") || !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %q, want %q", address, got, want)
		}
	}
}

func FuzzSSHArguments(f *testing.F) {
	f.Add("ssh://me@engine.test:22/run/a%20b.sock")
	f.Fuzz(func(t *testing.T, address string) {
		args, _ := sshArguments(address)
		if strings.ContainsAny(strings.Join(args, ""), " \t\n;&|<>()$`\\\"'*?~#") {
			t.Errorf("a shell would read something into %q", args)
		}
	})
}

func TestWhichAddressesAreRemote(t *testing.T) {
	for address, want := range map[string]bool{
		"unix:///run/docker.sock": false, "tcp://127.0.0.1:2375": false, "localhost:2375": false, "tcp://[::1]:2375": false,
		"tcp://engine.test": true, "203.0.113.7:2376": true, "ssh://localhost": true,
	} {
		if IsRemote(address) != want {
			t.Errorf("%s: want %v", address, want)
		}
	}
}
