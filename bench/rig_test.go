package bench

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const (
	openHost        = "files.example.com"
	secretHost      = "api.example.com"
	secretHostHTTP2 = "h2.example.com"

	key          = "made-up-key-for-the-benchmark"
	downloadSize = 128 << 20
	// settle comes before a command that times itself. srt starts one before its proxy listens.
	settle = "sleep 0.2; "
)

// A rig is a user with a git project and a key, and the servers that the measurements talk to.
type rig struct {
	*lab.Lab
	b     *testing.B
	block []byte // what a download repeats
}

func newRig(b *testing.B) *rig {
	lab.Need(b, "curl")
	r := &rig{lab.New(b), b, make([]byte, 1<<20)}
	rand.Read(r.block)
	r.Setenv("API_KEY", key)
	r.Setenv("NODE_EXTRA_CA_CERTS", r.WriteFile("~/ca.pem", r.CAPEM()))
	r.WriteFile("download", `#!/bin/sh
exec curl -fsS -o /dev/null -w '%{speed_download}' -H "Authorization: Bearer $API_KEY" "$1/large"
`)
	r.WriteFile(".gitignore", ".env\n")
	r.WriteFile(".env", "TOKEN=made-up\n")
	r.InitGit()

	open := r.Host(openHost)
	open.HTTP(80, http.HandlerFunc(r.serve))
	open.HTTPS1(443, http.HandlerFunc(r.serve))
	// Only a request that really was inspected arrives with the key.
	guarded := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer "+key {
			http.Error(w, "wrong key", http.StatusUnauthorized)
			return
		}
		r.serve(w, request)
	})
	r.Host(secretHost).HTTPS1(443, guarded)
	r.Host(secretHostHTTP2).HTTPS(443, guarded)
	return r
}

func (r *rig) serve(w http.ResponseWriter, request *http.Request) {
	if request.URL.Path != "/large" {
		fmt.Fprint(w, "ok")
		return
	}
	w.Header().Set("Content-Length", strconv.Itoa(downloadSize))
	for range downloadSize / len(r.block) {
		w.Write(r.block)
	}
}

func (r *rig) paddock() []string {
	return []string{"paddock", "run", "--allow", openHost, "--secret", "API_KEY@" + secretHost + "," + secretHostHTTP2, "--"}
}

// srt returns nil if srt is not installed.
func (r *rig) srt(inspect bool) []string {
	if _, err := exec.LookPath("srt"); err != nil {
		return nil
	}
	lab.Need(r.b, "srt", "bwrap", "socat", "rg")
	var terminate string
	if inspect {
		terminate = `, "tlsTerminate": {}`
	}
	settings := r.WriteFile("~/srt.json", fmt.Sprintf(`{
		"network": {"allowedDomains": ["*.example.com"], "deniedDomains": []%s},
		"filesystem": {"denyRead": ["~/.ssh"], "allowWrite": ["."], "denyWrite": [".env"]}
	}`, terminate))
	return []string{"srt", "--settings", settings, "--"}
}

func (r *rig) command(sandbox []string, command ...string) *lab.Cmd {
	argv := slices.Concat(sandbox, command)
	return r.Command(argv[0], argv[1:]...)
}

// figure runs a command that prints one number.
func (r *rig) figure(sandbox []string, command ...string) float64 {
	command = append([]string{"sh", "-c", settle + `exec "$@"`, "sh"}, command...)
	figure, err := strconv.ParseFloat(r.command(sandbox, command...).Run().OK(), 64)
	if err != nil {
		r.b.Fatal(err)
	}
	return figure
}

// sandboxes holds the words that go before a command. An empty baseline is no sandbox, and an empty srt is left out.
type sandboxes struct{ baseline, paddock, srt []string }

// figures holds one median for each of the sandboxes, or 0 for one that was left out.
type figures struct{ baseline, paddock, srt float64 }

// compare measures the baseline and paddock in every round, and srt, which is slow, in every other one.
// The order flips, so that neither always follows srt.
func (r *rig) compare(rounds int, s sandboxes, measure func(sandbox []string) float64) figures {
	var baseline, paddock, srt []float64
	for round := range rounds {
		if round/2%2 == 0 {
			baseline = append(baseline, measure(s.baseline))
			paddock = append(paddock, measure(s.paddock))
		} else {
			paddock = append(paddock, measure(s.paddock))
			baseline = append(baseline, measure(s.baseline))
		}
		if s.srt != nil && round%2 == 0 {
			srt = append(srt, measure(s.srt))
		}
	}
	return figures{median(baseline), median(paddock), median(srt)}
}

func median(samples []float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
