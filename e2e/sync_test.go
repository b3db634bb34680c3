package e2e

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func syncLab(t *testing.T) *lab.Lab {
	t.Helper()
	lab.OnlyOn(t, "kubernetes")
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("a", "first\n")
	l.WriteFile(".gitignore", "/build\n")
	l.InitGit()
	return l
}

// inBackground has the sandbox run a script once no command is left that would bring its changes back.
func inBackground(l *lab.Lab, script string) {
	done := l.Serve("done.example.com", lab.Text("ok"))
	reached, proceed := make(chan struct{}, 1), make(chan struct{})
	done.TCP(7000, func(*net.TCPConn) { <-proceed })
	done.TCP(7001, func(*net.TCPConn) { reached <- struct{}{} })
	l.Paddock("up", "--allow", "done.example.com:7000", "--allow", "done.example.com:7001").OK()
	l.Paddock("exec", "--", "sh", "-c",
		"(socat -u TCP:done.example.com:7000 -; "+script+"; socat -u /dev/null TCP:done.example.com:7001) >/dev/null 2>&1 &").OK()
	close(proceed)
	l.Eventually("the script's end", func() bool { return len(reached) > 0 })
}

func TestSyncBothWays(t *testing.T) {
	l := syncLab(t)
	l.WriteFile("build/out", "ignored-on-the-host")
	l.WriteFile(".env", "masked-on-the-host")
	inBackground(l, "echo theirs >a; echo new >b; git add b; git commit -qm 'from the pod'; mkdir build; echo x >build/theirs; echo {} >.mcp.json")
	if l.Exists("b") {
		t.Error("a change came back before a sync")
	}
	l.WriteFile("a", "mine\n")
	l.WriteFile("c", "sent\n")
	r := l.Paddock("sync")
	r.OK()
	mustHave(t, r.Stderr, "a changed on both sides", ".mcp.json", "quarantine")
	mustHave(t, l.Sh("cat a a.paddock-sync-* b; git log -1 --format=%s; ls build; git fsck").OK(), "mine\ntheirs\nnew\nfrom the pod\nout")
	if l.Exists(".mcp.json") || l.Exists("build/theirs") {
		t.Error("a guarded or an ignored file came back")
	}
	mustHave(t, l.Paddock("checkpoint", "--list").OK(), "before sync")

	l.WriteFile("d", "before the command\n")
	inside := l.Paddock("exec", "--", "sh", "-c", "cat c d; grep -r on-the-host .; mkdir -p ~/.claude/projects/p; echo said >~/.claude/projects/p/1.jsonl; rm c").OK()
	if inside != "sent\nbefore the command" || l.Exists("c") {
		t.Errorf("the command saw %q, or its removal did not come back", inside)
	}
	r = l.Paddock("destroy")
	r.OK()
	mustHave(t, r.Stderr, "conversations")
	mustHave(t, l.Sh("find ~ -name 1.jsonl -exec cat {} +").OK(), "said")
}

func TestSyncAtDown(t *testing.T) {
	l := syncLab(t)
	inBackground(l, "echo late >a")
	l.Paddock("down").OK()
	mustHave(t, l.ReadFile("a"), "late")
	mustHave(t, l.Paddock("sync").Stderr, "no work left")
	l.Paddock("undo", "--yes").OK()
	mustHave(t, l.ReadFile("a"), "first")
}

func TestWorkOutlastsALostSupervisor(t *testing.T) {
	for verb, survives := range map[string]bool{"sync": true, "down --force": false} {
		t.Run(verb, func(t *testing.T) {
			l := syncLab(t)
			inBackground(l, "echo saved >a; echo {} >.mcp.json")
			pid := lifeOf(t, l).PID
			if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
				t.Fatal(err)
			}
			l.Eventually("the supervisor's end", func() bool { return lab.Name(pid) == "" })
			const away = `mv "$KUBECONFIG" ~/away; trap 'mv ~/away "$KUBECONFIG"' EXIT; paddock `
			for _, refused := range []string{"down", "destroy"} {
				wantRefusal(t, l.Sh(away+refused), "has not come back", "--force")
			}
			mustHave(t, l.Sh("kubectl get pods --no-headers").OK(), "Running")
			if !survives {
				mustHave(t, l.Sh(away+verb+" 2>&1").OK(), "giving up")
				l.Paddock("destroy").OK()
				return
			}
			mustHave(t, l.Sh("paddock sync 2>&1").OK(), "brought back", "quarantine")
			if pods := l.Sh("kubectl get pods --no-headers").OK(); l.ReadFile("a") != "saved\n" || l.Exists(".mcp.json") || strings.Contains(pods, "Running") {
				t.Errorf("a holds %q, and the pods are %q", l.ReadFile("a"), pods)
			}
		})
	}
}
