package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor"
	"github.com/paddock-sandbox/paddock/internal/lab"
)

// powerlessLab is a machine on which only bubblewrap can build a sandbox. Such a rule never binds root.
func powerlessLab(t *testing.T) *lab.Lab {
	lab.OnlyOn(t, "bwrap")
	t.Parallel()
	return lab.NewOrdinary(t)
}

func TestFirstWallThatWorksIsPicked(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bwrap")
	l := lab.NewOrdinary(t)
	runsBehind := func(wall string) lab.Result {
		t.Helper()
		up := l.Paddock("up")
		var status struct{ Wall string }
		if err := json.Unmarshal([]byte(l.Paddock("status", "--json").OK()), &status); err != nil || status.Wall != wall {
			t.Errorf("want the %s wall, and status says %q after %v", wall, status.Wall, up)
		}
		l.Sh(`set -e; grep -rqE "\"wall\": ?\"$1\"" --include='*.json' ~/.local/state; paddock log | grep "wall $1"
			paddock exec --wall $1 -- true; paddock down`, wall).OK()
		return up
	}
	if r := runsBehind("native"); strings.Contains(r.Stderr, "wall") {
		t.Errorf("the first wall needs no word: %v", r)
	}

	l.Refuse(lab.PowerlessNamespaces()...)
	agentShows(t, "the notices", runsBehind("bwrap").Stderr, "using the bwrap wall, and not native: the kernel denies", "HTTPS_PROXY")
	if got := l.Paddock("run", "--best-effort", "--", "printenv", "PADDOCK").OK(); got != "1" {
		t.Errorf("--best-effort came before bwrap: %q", got)
	}
	for flags, cause := range map[string]string{
		"--wall native":               "denies",
		"--wall native --best-effort": "gives up no wall",
		"--best-effort --mask .":      "mask",
	} {
		wantOwnFailure(t, l, l.Sh("paddock run "+flags+" -- touch ran"), cause)
	}
	checks := examine(t, l, 0)
	if checks["native"].Status != doctor.Absent || checks["bwrap"].Status != doctor.OK || checks["capture"].Status != doctor.Gap {
		t.Errorf("doctor found %+v", checks)
	}

	l.WriteFile("~/bin/bwrap", "#!/bin/sh\necho 'bwrap: out of order' >&2; exit 1\n")
	wantOwnFailure(t, l, l.Sh("PATH=~/bin:$PATH paddock run -- touch ran"), "nor bwrap: bwrap: out of order")
	wantOwnFailure(t, l, l.Sh(`self=$(command -v paddock); PATH=/absent $self run --wall bwrap -- touch ran`), "bwrap is not on PATH")
}

func TestEngineIsPickedWhereThereAreNoNamespaces(t *testing.T) {
	lab.OnlyOn(t, "docker")
	t.Parallel()
	l := lab.New(t)
	l.Unsetenv("PADDOCK_WALL")
	l.Refuse(lab.NoUserNamespaces()...)
	r := l.Paddock("run", "--", "printenv", "PADDOCK")
	if r.OK() != "1" || !strings.Contains(r.Stderr, "using the docker wall, and not native: the kernel refuses") {
		t.Error(r)
	}
	agentShows(t, "verify", l.Paddock("verify", "--image", lab.Bare.Path(t)).OK(), "behind the docker wall")
}

func TestBubblewrapThatLeavesCapabilities(t *testing.T) {
	t.Parallel()
	lab.Need(t, "bwrap", "curl")
	l := lab.New(t)
	l.Serve("example.com", lab.Text("captured"))
	l.WriteFile("locked", "old")
	run := startScript(l, `echo ready; await 'grep -q new locked'; await '! test -w locked'
		grep CapEff /proc/self/status; curl -sS --noproxy '*' http://example.com`, "--wall", "bwrap", "--allow", "example.com", "--protect", "locked")
	l.Sh("echo new >x; mv x locked").OK()
	if r := run.Wait(); r.OK() != "ready\nCapEff:\t0000000000000000\ncaptured" || r.Stderr != "" {
		t.Error(r)
	}
	agentShows(t, "verify", l.Paddock("verify", "--wall", "bwrap").OK(), "behind the bwrap wall")
}

// Such a guest cannot mount again what the kernel has dropped, so only the gate protects the new file.
func TestBubblewrapOutlivesAProtectedFile(t *testing.T) {
	l := powerlessLab(t)
	l.Sh("echo old >locked; ln -s locked .nvimrc").OK()
	run := startScript(l, `test -w locked || echo ready; await 'grep -q new locked'; not cat id_rsa; echo theirs >locked`, "--protect", "locked")
	l.Sh("echo hidden >id_rsa; echo new >x; mv x locked").OK()
	if r := run.Wait(); r.OK() != "ready" || !strings.Contains(r.Stderr, "quarantine") || l.ReadFile("locked") != "new\n" {
		t.Errorf("locked holds %q after %v", l.ReadFile("locked"), r)
	}
}

func TestBubblewrapEndsASandboxThatWouldSeeAHostsFile(t *testing.T) {
	l := powerlessLab(t)
	etc := l.TempDir()
	l.Sh(`cp -L /etc/passwd /etc/group /etc/hosts /etc/resolv.conf "$1"`, etc).OK()
	l.Graft(etc, "/etc")
	replace := func(name string) { l.Sh(`cp "$1" "$1.new"; mv "$1.new" "$1"`, etc+"/"+name).OK() }

	run := startScript(l, "echo ready; await 'test -e go'; rm go")
	replace("resolv.conf")
	l.WriteFile("go", "")
	run.Wait().OK()

	run = startScript(l, "echo ready; await 'test -e go'")
	replace("passwd")
	if r := run.Wait(); r.Status == 0 || !strings.Contains(r.Stderr, "/etc/passwd was replaced") {
		t.Error(r)
	}
}

// The script stands for a bubblewrap that has made its child, and not yet said so.
func TestCancelledBubblewrapLeavesNoChild(t *testing.T) {
	l := powerlessLab(t)
	l.WriteFile("~/bin/bwrap", fmt.Sprintf("#!/bin/sh\nsleep 600 &\ntouch %s\nwait\n", l.Path("~/forked")))
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	cmd := l.Command("paddock", "exec", "--", "true").Start()
	l.Eventually("the child", func() bool { return l.Sh("test -e ~/forked").Status == 0 })
	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	cmd.Wait()
	l.Eventually("all to end", func() bool { return len(l.Processes()) == 0 })
}

// A script in bubblewrap's place stands for another sandbox, which changes a path just after the plan was made.
func TestBubblewrapsTreeIsChecked(t *testing.T) {
	l := powerlessLab(t)
	real := l.Sh("command -v bwrap").OK()
	l.WriteFile("~/bin/bwrap", fmt.Sprintf("#!/bin/sh\ncase $* in *powerless*) (cd %s; sh ../change; : >../change) ;; esac\nexec %s \"$@\"\n", l.Project, real))
	l.WriteFile("~/private/notes", "private")
	l.Setenv("PATH", l.Path("~/bin")+":"+l.Getenv("PATH"))
	// A new bubblewrap refuses some of these itself.
	for change, cause := range map[string]string{
		"touch plain":                               "",
		"mv ~/shared ~/was; mkdir ~/shared":         "not in the sandbox as planned",
		"mv ~/shared ~/was; ln -s private ~/shared": "not in the sandbox as planned",
	} {
		l.Sh("rm -rf ran ~/shared ~/was; mkdir ~/shared").OK()
		l.WriteFile("~/change", strings.ReplaceAll(change, "~", l.Home))
		r := l.Paddock("run", "--share", l.Path("~/shared"), "--", "touch", "ran")
		if cause != "" {
			wantOwnFailure(t, l, r, cause)
		} else {
			r.OK()
		}
	}
}

func TestWhatBubblewrapRefuses(t *testing.T) {
	l := powerlessLab(t)
	l.Sh("mkdir many ~/shared; cd many; seq -f %g.txt 3100 | xargs touch").OK()
	for flags, cause := range map[string]string{
		"--image /absent.tar":    "takes no image",
		"--nested":               "--nested",
		"--protect 'many/*.txt'": "arguments to bubblewrap",
	} {
		wantOwnFailure(t, l, l.Sh("paddock run "+flags+" -- touch ran"), cause)
	}
	if got := l.Sh("paddock run --protect many --share ~/shared:/usr/absent/here --share ~/shared:$PWD/absent -- ls -d /usr/absent/here /usr/bin; ls -A").OK(); got != "/usr/absent/here\n/usr/bin\nmany" {
		t.Errorf("got %q", got)
	}
}

func TestBubblewrapOverLinksInEtc(t *testing.T) {
	l := powerlessLab(t)
	etc := l.TempDir()
	l.Sh(`cp -L /etc/passwd /etc/group /etc/hosts "$1"; ln -s ../run/resolve/stub.conf "$1/resolv.conf"`, etc).OK()
	l.Graft(etc, "/etc")
	const show = "paddock run -- sh -c 'cat /etc/resolv.conf; grep -c paddock /etc/hosts; ! touch /etc/new 2>/dev/null'"
	wantLines(t, l.Sh(show).OK(), "nameserver 198.18.0.2", "1")
	wantLines(t, l.Sh("mv /etc/hosts /etc/real; ln -s real /etc/hosts; "+show).OK(), "nameserver 198.18.0.2", "1")
}
