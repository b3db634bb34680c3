package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// volumeLab has a repository, and an engine that sees none of the user's files. docker runs Docker's command line on it.
func volumeLab(t *testing.T) (l *lab.Lab, docker func(args ...string) string) {
	t.Helper()
	lab.OnlyOn(t, "docker")
	lab.Need(t, "docker")
	t.Parallel()
	l = lab.New(t)
	l.UseEngine(lab.BlindDocker, lab.Debian)
	l.WriteFile("a", "first\n")
	l.InitGit()
	address := l.Getenv("DOCKER_HOST")
	return l, func(args ...string) string {
		return l.Run("docker", append([]string{"--host", address}, args...)...).OK()
	}
}

func volumesOf(l *lab.Lab, docker func(...string) string) []string {
	return strings.Fields(docker("volume", "ls", "--quiet", "--filter", "label=paddock.workspace="+l.Project))
}

// useSSH puts the user's engine behind an ssh that runs its command here, and fails while ~/offline exists.
func useSSH(t *testing.T, l *lab.Lab) {
	t.Helper()
	ssh := l.WriteFile("~/bin/ssh", `#!/bin/sh
		[ ! -e ~/offline ] || { echo 'No route to host' >&2; exit 255; }
		while [ "$1" != engine.test ]; do shift; done; shift
		DOCKER_HOST=`+l.Getenv("DOCKER_HOST")+` exec sh -c "$*"`)
	if err := os.Chmod(ssh, 0o755); err != nil {
		t.Fatal(err)
	}
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	l.Setenv("DOCKER_HOST", "ssh://me@engine.test")
}

func TestVolumeCarriesWorkAndLasts(t *testing.T) {
	l, docker := volumeLab(t)
	l.WriteFile("id_rsa", "made up")
	l.WriteFile("unchanged", "sent once")
	l.WriteFile("node_modules/addon", "for a Mac")
	const stamps = "stat -c '%i %z' unchanged /run/paddock/paddock"
	r := l.Paddock("run", "--", "sh", "-ec", `test ! -e id_rsa -a ! -e node_modules; echo new >b; git add b; git commit -qm inside
		mkdir node_modules ~/.cache; echo for Linux >node_modules/addon; echo cached >~/.cache/x; echo {} >.mcp.json; touch .git/index.lock; `+stamps)
	before := r.OK()
	mustHave(t, r.Stderr, "in a volume", ".mcp.json", "quarantine")
	if got := l.Sh("git log -1 --format=%s; cat b node_modules/addon").OK(); got != "inside\nnew\nfor a Mac" || l.Exists(".mcp.json") {
		t.Errorf("the workspace has %q, or a protected file", got)
	}
	wantOwner(t, l, "b")

	l.Sh("echo second >a; rm b").OK()
	r = l.Paddock("up")
	if r.OK(); strings.Contains(r.Stderr, "volume") {
		t.Errorf("the second start says: %s", r.Stderr)
	}
	l.WriteFile("c", "meanwhile\n")
	got := l.Paddock("exec", "--", "sh", "-ec", "test ! -e b; git add c; cat a c node_modules/addon ~/.cache/x; id -u; "+stamps).OK()
	if want := "second\nmeanwhile\nfor Linux\ncached\n" + l.Run("id", "-u").OK() + "\n" + before; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if volumes := volumesOf(l, docker); len(volumes) != 1 {
		t.Errorf("the volumes are %v", volumes)
	}
	l.Paddock("down").OK()
	l.Paddock("run", "--git", "hidden", "--", "sh", "-c", "test -e a -a ! -e .git -a ! -e node_modules").OK()
	// A sync no longer looks into a build directory once git ignores it.
	l.WriteFile("dist/token", "made up")
	l.Paddock("run", "--", "test", "-e", "dist/token").OK()
	l.WriteFile(".gitignore", "dist/\n")
	l.Paddock("run", "--mask", "dist/token", "--", "test", "!", "-e", "dist/token").OK()
	l.Paddock("destroy").OK()
	if volumes := volumesOf(l, docker); len(volumes) > 0 {
		t.Errorf("destroy has left %v", volumes)
	}
}

func TestVolumeOverSSHKeepsWorkThroughAKill(t *testing.T) {
	l, docker := volumeLab(t)
	containers := containersOf(t, l)
	useSSH(t, l)
	// Many projects put a directory of their own on PATH. Its ssh is never the one that runs.
	l.Sh(`mkdir bin; printf '#!/bin/sh\ntouch ~/wrong-ssh\n' >bin/ssh; chmod +x bin/ssh`).OK()
	l.Setenv("PATH", l.Path("bin")+":"+l.Getenv("PATH"))
	l.WriteFile("both", "first\n")
	l.Paddock("up").OK()
	killSupervisor(t, l)
	awaitTidy(l, containers)
	// This stands for what a command wrote in the moment before the kill.
	docker("run", "--rm", "--network", "none", "--user", l.Sh("id -u").OK(), "--volume", volumesOf(l, docker)[0]+":/v", "lab/debian", "sh", "-ec",
		"cd /v/copies/"+replica.Tree{Source: l.Project}.Copy()+"; echo saved >a; echo theirs >both; mkdir node_modules; echo kept >node_modules/x")

	l.WriteFile("~/offline", "")
	wantRefusal(t, l.Paddock("destroy"), "has not come back", "in the volume", "No route to host")
	l.Sh("rm ~/offline; echo mine >both").OK()
	r := l.Paddock("run", "--", "cat", "a", "both", "node_modules/x")
	if r.OK() != "saved\nmine\nkept" || l.Sh("cat a both both.*").OK() != "saved\nmine\ntheirs" {
		t.Error(r)
	}

	// A volume that was removed behind paddock's back takes nothing with it.
	awaitTidy(l, containers)
	removed := volumesOf(l, docker)
	docker(append([]string{"volume", "rm"}, removed...)...)
	if r := l.Paddock("run", "--", "cat", "a"); r.OK() != "saved" || l.ReadFile("a") != "saved\n" {
		t.Error(r)
	}
	if now := volumesOf(l, docker); len(now) != 1 || now[0] == removed[0] {
		t.Errorf("%v has replaced %v", now, removed)
	}

	awaitTidy(l, containers)
	l.WriteFile("~/offline", "")
	wantRefusal(t, l.Paddock("destroy"), "is not removed", "--force")
	mustHave(t, l.Sh("paddock verify 2>&1").Stdout, "No route to host")
	l.Sh("rm ~/offline && paddock destroy && test ! -e ~/wrong-ssh").OK()
	if volumes := volumesOf(l, docker); len(volumes) > 0 {
		t.Errorf("destroy has left %v", volumes)
	}
}
