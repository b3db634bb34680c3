package review

import (
	"context"
	"fmt"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// A Run is a command whose changes can be reviewed. The nil Run has no checkpoint, and nothing to say.
type Run struct {
	store *checkpoint.Store
	from  checkpoint.Checkpoint
	root  string
	// pick is the flag that leads paddock to the workspace from where the user is.
	pick string
}

// Begin takes a checkpoint before the command of that title, which the user starts from the directory here.
// It returns escaped lines for them.
func Begin(ctx context.Context, h host.Host, st store.Store, s *spec.Spec, title, here string) (*Run, []string, error) {
	r := &Run{root: s.Workspace}
	if around, err := workspace.Find(h, here); err != nil || around.Root != s.Workspace {
		r.pick = " -s " + s.Name
	}
	var err error
	r.store, err = checkpoint.Open(h, st, workspace.Workspace{Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs, Guards: s.Guards})
	if err == nil {
		r.from, err = r.store.Take(ctx, "", "before "+title)
	}
	if err != nil {
		next := strings.TrimPrefix(hint.Of(err)+"; or ", "; or ") + "start without one: give an agent --no-checkpoint, and run no --checkpoint"
		return nil, nil, hint.With(fmt.Errorf("taking a checkpoint: %w", err), next)
	}
	return r, r.from.Notices(), nil
}

// Summary returns one escaped line on what has changed.
func (r *Run) Summary(ctx context.Context) []string {
	if r == nil {
		return nil
	}
	report, err := Since(ctx, r.store, r.root, r.from, nil)
	if err != nil {
		return []string{"what changed is not known: " + text.Escape(err.Error())}
	} else if report.Empty() {
		return []string{"no files changed"}
	}
	line := count(len(report.Files), "file") + " changed"
	if n := report.flagged(); n > 0 {
		line += fmt.Sprintf(", %d to look at closely", n)
	}
	if n := len(report.Refs); n > 0 {
		line += ", " + count(n, "git ref") + " moved"
	}
	return []string{fmt.Sprintf("%s; see paddock diff %d%s, or take it back with paddock undo %[2]d%[3]s", line, r.from.ID, r.pick)}
}
