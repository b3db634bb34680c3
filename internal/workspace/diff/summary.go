package diff

import (
	"context"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
)

// A Run describes a command whose changes are summarized when it ends. A nil *Run has no summary.
type Run struct {
	Store *checkpoint.Store
	From  checkpoint.Checkpoint
	// Root is the workspace.
	Root string
	// SandboxFlag holds the flag, if any, that a suggested command needs to select this sandbox from the user's directory.
	SandboxFlag string
	// Held is set if the changes wait for review.
	Held bool
}

// Summary returns one escaped line on what has changed.
func (r *Run) Summary(ctx context.Context) []string {
	if r == nil {
		return nil
	}
	report, err := Since(ctx, r.Store, r.Root, r.From, nil)
	switch {
	case err != nil:
		return []string{"what changed is not known: " + msg.Escape(err.Error())}
	case report.Empty() && r.Held:
		return []string{fmt.Sprintf("nothing has landed; paddock diff%s shows what waits for review", r.SandboxFlag)}
	case report.Empty():
		return []string{"no files changed"}
	}
	line := plural(len(report.Files), "file") + " changed"
	if n := report.countFlagged(); n > 0 {
		line += fmt.Sprintf(", %d to look at closely", n)
	}
	if len(report.Directories) == 1 {
		line += ", and some in " + msg.Quote(report.Directories[0].Path)
	} else if n := len(report.Directories); n > 0 {
		line += fmt.Sprintf(", and some in %d dependency or build directories", n)
	}
	if n := len(report.Refs); n > 0 {
		line += ", " + plural(n, "git ref") + " moved"
	}
	return []string{fmt.Sprintf("%s; see paddock diff %d%s, or take it back with paddock undo %[2]d%[3]s", line, r.From.ID, r.SandboxFlag)}
}
