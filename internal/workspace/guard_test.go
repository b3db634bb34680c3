package workspace

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/layout"
)

// noSandbox takes every request. The test's scripts stand for the processes inside.
type noSandbox struct{}

func (noSandbox) Cover(context.Context, string, []layout.Cover) error { return nil }
func (noSandbox) Hold(context.Context, *os.File) error                { return nil }
func (noSandbox) Shutdown(context.Context) error                      { return nil }

func (w *world) watch(ws Workspace) *Guard {
	w.Helper()
	plan, err := ws.Guard(w.Context(), w.host, w.state)
	if err != nil {
		w.Fatal(err)
	}
	plan.Guard.Watch(w.Context(), noSandbox{})
	return plan.Guard
}

func TestReportTellsEachThingOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("mkdir -p a/b/c/d/e; echo old >.mcp.json")
	ws := w.find(".")
	ws.Nested = true
	g := w.watch(ws)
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
