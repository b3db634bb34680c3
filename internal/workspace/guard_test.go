package workspace

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/paddock-sandbox/paddock/internal/layout"
)

// noSandbox takes every request. The test's scripts stand for the processes inside.
type noSandbox struct{ ended chan struct{} }

func (noSandbox) Cover(context.Context, string, []layout.Cover) error { return nil }
func (noSandbox) Hold(context.Context, *os.File) error                { return nil }

func (s noSandbox) Shutdown(context.Context) error {
	select {
	case s.ended <- struct{}{}:
	default:
	}
	return nil
}

func (w *world) watch(ws Workspace, box Sandbox) *Guard {
	w.Helper()
	plan, err := ws.Guard(w.Context(), w.host, w.state)
	if err != nil {
		w.Fatal(err)
	}
	plan.Guard.Watch(w.Context(), box)
	return plan.Guard
}

func TestReportTellsEachThingOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("mkdir -p a/b/c/d/e; echo old >.mcp.json")
	ws := w.find(".")
	ws.Nested = true
	g := w.watch(ws, noSandbox{})
	for _, step := range []struct{ script, want string }{
		{"true", ""},
		{"cd a/b/c/d/e; git init -q; touch .git/hooks/pre-push", "e/.git/hooks/pre-push is a hook"},
		{"touch a/b/c/d/e/.git/hooks/pre-push", "e/.git/hooks/pre-push is a hook"},
		{"touch .envrc", ".envrc appeared"},
		{"touch .envrc", ".envrc appeared"},
		{"mkdir .vscode", ".vscode appeared"},
		{"echo new >.mcp.json", ".mcp.json was replaced"},
		{"touch ordinary", ""},
	} {
		w.sh(step.script)
		if got := g.Report(); len(got) != min(len(step.want), 1) || !strings.Contains(strings.Join(got, ""), step.want) {
			t.Errorf("after %s: %q", step.script, got)
		}
	}
	if got, err := g.Close(); len(got) > 0 || err != nil || len(g.Report()) > 0 {
		t.Errorf("at the end: %q, %v", got, err)
	}
}

func TestRememberedListingsHideNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("mkdir -p $(seq -f %g/x 80); touch 70/x/.env")
	w.settle("70/x")
	w.want(w.plan("."), layout.Mask, "70/x/.env")
	// With no watch, only the sweep can find this.
	plan, err := w.find(".").Guard(t.Context(), w.host, w.state)
	if err != nil {
		t.Fatal(err)
	}
	w.sh("touch -r 40/x time; touch 40/x/.envrc; touch -r time 40/x")
	if got, err := plan.Guard.Close(); err != nil || len(got) != 1 || !strings.Contains(got[0], "40/x/.envrc appeared") {
		t.Errorf("%q, %v", got, err)
	}
}

// settle waits until a path is old enough to be remembered.
func (w *world) settle(name string) {
	if info, err := os.Stat(w.host.Home + "/p/" + name); err == nil {
		time.Sleep(time.Until(changeTime(info).Add(2*clockSlack + time.Millisecond)))
	}
}

func TestNothingRunsWhileTheWatchFails(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("repo .")
	box := noSandbox{make(chan struct{}, 1)}
	g := w.watch(w.find("."), box)
	w.sh("cp .git/config saved; truncate -s 5M .git/config; touch .env")
	<-box.ended
	<-box.ended
	w.sh("cat saved >.git/config")
	if got := strings.Join(g.Report(), "\n"); !strings.Contains(got, "every process in the sandbox was ended") {
		t.Errorf("the report is %q", got)
	}
	_, _ = g.Close()
}

func TestAnIndexHidesNoGitlink(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`repo .; repo vendor/x; seq -f "100644 $(git hash-object -w /dev/null)	%g" 5000 | git update-index --index-info`)
	for range 2 {
		w.settle(".git/index")
		w.plan(".") // fills the cache
		w.sh("git add vendor/x")
		w.want(w.plan("."), layout.Protect, "vendor/x/.git/config")
	}
	g := w.watch(w.find("."), noSandbox{})
	// This is the size of the first entry's name.
	w.sh("printf z | dd of=.git/index bs=1 seek=73 conv=notrunc")
	if got, err := g.Close(); err != nil || len(got) != 1 || !strings.Contains(got[0], ".git/index cannot be checked") {
		t.Errorf("%q, %v", got, err)
	}
}
