package e2e

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestPushGuard(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "ssh", "ssh-keygen")
	l := lab.New(t)
	server := l.GitServer("acme/shop.git", "acme/other.git")
	server.Git(".", "init", "--bare", "--object-format=sha256", "acme/long.git")
	server.Git("acme/shop.git", "config", "receive.advertisePushOptions", "true")
	server.Git("acme/shop.git", "config", "receive.certNonceSeed", "made-up")
	var reached atomic.Int32
	host := l.Host("github.com", "ssh.github.com", "free.example")
	host.HTTP(80, server)
	host.HTTPS(443, server)
	for _, port := range []uint16{22, 2222, 9418} {
		host.TCP(port, func(*net.TCPConn) { reached.Add(1) })
	}
	l.WriteFile("paddock.mod", `sandbox (
	network ( allow github.com free.example )
	git (
		push github.com/acme/shop agent/*
		push github.com/acme/long.git agent/*
	)
)`)
	l.InitGit()
	l.Sh("git push -q https://github.com/acme/shop.git main main:agent/old; paddock trust --yes").OK()
	first := server.Git("acme/shop.git", "rev-parse", "main")

	r := l.Paddock("run", "--", "sh", "-ec", `
		no() { if "$@" 2>&1; then echo "went through: $*" >&2; exit 1; fi; }
		shop=https://github.com/acme/shop.git
		cd /tmp; git clone -q --depth 1 $shop; cd shop
		git commit -qm small --allow-empty
		git push -q -o ci.skip origin HEAD:agent/a/shallow
		no git push -o merge_request.auto_merge origin HEAD:agent/merged
		no git push origin HEAD:main HEAD:agent/beside
		no git push origin :agent/old
		no git push origin HEAD:refs/tags/v1
		no git push http://github.com/acme/shop HEAD:plain
		git push -q http://github.com/acme/shop HEAD:agent/plain

		ssh-keygen -q -t ed25519 -N '' -f ../key
		git config gpg.format ssh; git config user.signingKey /tmp/key
		git push -q --signed -o ci.skip origin HEAD:agent/signed
		no git push --signed origin HEAD:signed

		git fetch -q --unshallow
		git push -q https://free.example/acme/other.git HEAD:refs/heads/free
		head -c 3000000 /dev/urandom >large; git add large; git commit -qm large
		no git push origin HEAD:large
		no git push https://github.com/acme/other.git HEAD:refs/heads/agent/other
		git push -q origin HEAD:agent/large
		git ls-remote https://github.com/acme/other.git

		git init -q --object-format=sha256 ../long; cd ../long; git commit -qm long --allow-empty
		git push -q https://github.com/acme/long HEAD:refs/heads/agent/long
		no git push https://github.com/acme/long HEAD:refs/heads/long

		no ssh github.com true; no ssh -p 2222 github.com true; no ssh -p 443 ssh.github.com true
		no git push git://github.com/acme/shop.git HEAD:refs/heads/agent/git
		no ssh free.example true`)
	mentions(t, r.OK(),
		"! [remote rejected] HEAD -> main (paddock: only agent/* can be pushed to)",
		"! [remote rejected] HEAD -> agent/beside (paddock: another ref in this push was refused)",
		"agent/old (paddock: no branch or tag can be deleted)",
		"agent/merged (paddock: a push option", "agent/other (paddock: no push line names this repository)",
		"-> v1 (paddock: only", "-> plain (paddock: only", "-> signed (paddock: only", "-> large (paddock: only", "-> long (paddock: only",
		"remote: paddock refused a push to github.com/acme/shop", "paddock.mod:4", "push github.com/acme/shop main", "refs/heads/free")
	mentions(t, r.Stderr, "refused a push to github.com/acme/shop")
	if reached.Load() != 1 {
		t.Errorf("%d connections reached ssh and git://, and only that to free.example should", reached.Load())
	}
	for repo, want := range map[string]string{
		"acme/shop.git":  "agent/a/shallow agent/large agent/old agent/plain agent/signed main",
		"acme/other.git": "free",
		"acme/long.git":  "agent/long",
	} {
		if got := strings.Fields(server.Git(repo, "for-each-ref", "--format=%(refname:short)")); strings.Join(got, " ") != want {
			t.Errorf("%s has %q", repo, got)
		}
	}
	if server.Git("acme/shop.git", "rev-parse", "main") != first {
		t.Error("main has moved")
	}
}

func TestRequestRulesAndRenewedSecret(t *testing.T) {
	lab.Core(t)
	t.Parallel()
	lab.Need(t, "curl")
	l := lab.New(t)
	l.Serve("api.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Api-Key") != "made-up-value-2" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		body, _ := io.ReadAll(r.Body)
		io.WriteString(w, "got "+string(body)+" and made-up-value-1\n")
	}))
	l.WriteFile("~/.config/paddock/paddock.mod", `sandbox (
	secrets ( KEY api.example from "echo >>~/runs; echo made-up-value-$(wc -l <~/runs)" )
	network ( deny api.example/admin/** )
)`)
	r := l.Paddock("run", "-s", "second", "--", "sh", "-ec", `curl -fsS -H "x-api-key: $KEY" -d words https://api.example/notes
		curl -sS https://api.example/admin/keys; curl -sS --path-as-is https://api.example/notes/../admin`)
	mentions(t, r.OK(), "got words and ", `"deny api.example/admin/**" (user, `, "paddock.mod:3",
		"paddock net allow -s second 'api.example/admin/keys GET'", "a dot segment")
	if strings.Contains(r.Stdout+r.Stderr, "made-up-value") {
		t.Errorf("a value was seen: %v", r)
	}
	l.Sh("paddock net allow -s second 'api.example/admin/keys GET'").OK()
	r = l.Paddock("run", "-s", "second", "--", "sh", "-c", `curl -sS -H "x-api-key: $KEY" https://api.example/admin/keys https://api.example/admin/more`)
	mentions(t, r.OK(), "got  and ", "GET /admin/more: denied")
}
