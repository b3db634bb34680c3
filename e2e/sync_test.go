package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

func syncLab(t *testing.T) *lab.Lab {
	t.Helper()
	lab.OnlyOn(t, "kubernetes")
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("a", "first\n")
	l.WriteFile(".gitignore", "/build\n*.log\n.env\n")
	l.InitGit()
	return l
}

// strand kills the supervisor of a pod, and then changes the pod's workspace as a program that runs on there would.
func strand(t *testing.T, l *lab.Lab, script string, flags ...string) {
	t.Helper()
	l.Paddock(append([]string{"up"}, flags...)...).OK()
	killSupervisor(t, l)
	dir := pod.Copies + "/" + replica.Tree{Source: l.Project}.Copy()
	l.Sh(`kubectl exec "$(kubectl get pods -o name)" -- sh -ec "cd $1; $2"`, dir, script).OK()
}

func TestSyncBothWays(t *testing.T) {
	l := syncLab(t)
	l.WriteFile("build/out", "ignored-on-the-host")
	l.WriteFile(".env", "TOKEN=masked-on-the-host\nPORT=80\n")
	l.WriteFile("mine.log", "ignored\n")
	l.Paddock("up").OK()
	r := l.Paddock("exec", "--", "sh", "-ec", "echo new >b; git add b; git commit -qm 'from the pod'; mkdir build; echo x >build/theirs; "+
		"echo {} >.mcp.json; cat mine.log >theirs.log; git config alias.own status; touch .git/hooks/pre-push")
	r.OK()
	mustHave(t, r.Stderr, ".mcp.json", "quarantine")
	mustHave(t, l.Sh("cat b theirs.log; git log -1 --format=%s; ls build; git fsck").OK(), "new\nignored\nfrom the pod\nout")
	if l.Exists(".mcp.json") || l.Exists("build/theirs") || l.Exists(".git/hooks/pre-push") || strings.Contains(l.ReadFile(".git/config"), "alias") {
		t.Error("a protected file, a build or git's own settings have landed")
	}

	// With no command running, changes still cross both ways.
	l.Paddock("exec", "--", "sh", "-c", "(until test -e c; do sleep 0.05; done; cp c echoed) >/dev/null 2>&1 &").OK()
	l.WriteFile("c", "sent\n")
	l.Eventually("the pod's answer", func() bool { return l.Exists("echoed") })

	l.WriteFile("d", "before the command\n")
	inside := l.Paddock("exec", "--", "sh", "-c", "cat c d; grep PORT .env; grep -r on-the-host .; mkdir -p ~/.claude/projects/p; echo said >~/.claude/projects/p/1.jsonl; rm c").OK()
	if inside != "sent\nbefore the command\nPORT=80" || l.Exists("c") {
		t.Errorf("the command saw %q, or its removal did not come back", inside)
	}
	l.Paddock("down").OK()
	l.Paddock("run", "--", "sh", "-ec", "git own; test -e .git/hooks/pre-push -a -e .mcp.json").OK()
	r = l.Paddock("destroy")
	r.OK()
	mustHave(t, r.Stderr, "conversations")
	mustHave(t, l.Sh("find ~ -name 1.jsonl -exec cat {} +").OK(), "said")
}

func TestSyncDuringACommand(t *testing.T) {
	l := syncLab(t)
	// With this many objects the store is lent, and not copied.
	l.Sh("mkdir many; for i in $(seq 120); do echo $i >many/$i; done; git add .; git commit -qm many").OK()
	cmd := l.Command("paddock", "run", "--", "sh", "-ec", `test -s .git/objects/info/alternates; echo new >b; git add b; git commit -qm theirs
		until git log --format=%s | grep -q mine; do sleep 0.1; done; git fsck --no-dangling; git show HEAD:c HEAD:many/7`).Start()
	l.Eventually("the commit to land", func() bool { return l.Sh("git log -1 --format=%s; git status --porcelain").Stdout == "theirs\n" })
	l.Sh("echo sent >c; git add c; git commit -qm mine; git gc -q").OK()
	if r := cmd.Wait(); r.OK() != "sent\n7" {
		t.Error(r)
	}
}

func TestSyncAtDown(t *testing.T) {
	l := syncLab(t)
	l.Paddock("up").OK()
	l.Paddock("exec", "--", "sh", "-c", `(trap 'echo late >a; exit' TERM; touch ready; while :; do sleep 0.05; done) >/dev/null 2>&1 &
		until test -e ready; do sleep 0.05; done`).OK()
	l.Paddock("down").OK()
	mustHave(t, l.ReadFile("a"), "late")
	mustHave(t, l.Paddock("sync").Stderr, "everything has landed")
	l.Paddock("undo", "--yes").OK()
	mustHave(t, l.ReadFile("a"), "first")
}

// away goes before a verb that is not to reach the cluster.
const away = `mv "$KUBECONFIG" ~/away; trap 'mv ~/away "$KUBECONFIG"' EXIT; paddock `

func killSupervisor(t *testing.T, l *lab.Lab) {
	t.Helper()
	pid := lifeOf(t, l).PID
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	l.Eventually("the supervisor's end", func() bool { return lab.Name(pid) == "" })
}

func TestStrandedWorkLandsUnderItsOwnGuards(t *testing.T) {
	l := syncLab(t)
	strand(t, l, "echo saved >a; echo theirs >locked", "--protect", "locked")
	mustHave(t, l.Sh("unset PADDOCK_IMAGE; "+away+"run --wall native -- touch between 2>&1").OK(), "has not come back")
	mustHave(t, l.Sh("paddock sync 2>&1").OK(), "brought back", "quarantine")
	if l.ReadFile("a") != "saved\n" || l.Exists("locked") || !l.Exists("between") {
		t.Errorf("the workspace has: %s", l.Sh("grep '' *").Stdout)
	}
}

func TestStrandedWorkDoesNotLandInAnotherWorkspace(t *testing.T) {
	l := syncLab(t)
	strand(t, l, "echo saved >a")
	mustHave(t, l.Sh(`mv "$1" "$1.old"; cp -a "$1.old" "$1"; cd "$1"; paddock sync 2>&1`, l.Project).OK(), "moved or replaced")
	if got := l.Sh("cat a ~/.local/state/paddock/sandboxes/*/*/stranded/*/files/a").OK(); got != "first\nsaved" {
		t.Errorf("the workspace and what is kept aside hold %q", got)
	}
}

func TestWorkOutlastsALostSupervisor(t *testing.T) {
	for verb, survives := range map[string]bool{"sync": true, "down --force": false} {
		t.Run(verb, func(t *testing.T) {
			l := syncLab(t)
			strand(t, l, "echo saved >a; echo {} >.mcp.json")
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
			if r := l.Paddock("destroy"); r.Status != 0 || strings.Contains(r.Stderr, "landed") {
				t.Errorf("once all has landed: %v", r)
			}
		})
	}
}
