package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// A workspacePlan is what the workspace adds to a sandbox.
type workspacePlan struct {
	mounts  []layout.Mount
	env     []spec.Var
	notices []string
}

// IdleGate returns what it takes to work on the copies of a sandbox that is not being started. reason is that of
// the checkpoint that is made if something lands. With "", that joins the newest checkpoint, as a killed run's last changes should.
func IdleGate(h host.Host, st store.Store, box store.Sandbox, root, reason string) (gate.Options, error) {
	checkpoints, err := checkpoint.Open(h, st, workspace.Workspace{Root: root})
	if err != nil {
		return gate.Options{}, err
	}
	recorder := checkpoints.Recorder(cmp.Or(reason, "before a run"))
	recorder.Begin(reason)
	return gate.Options{Host: h, Store: st, Box: box, Root: root, History: recorder}, nil
}

func (o Options) checkpointStore() (*checkpoint.Store, error) {
	s := o.Spec
	return checkpoint.Open(o.Host, o.Store, workspace.Workspace{Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs, Guards: s.Guards})
}

// pick returns the flag that leads paddock to this sandbox from where the user is.
func (o Options) pick() string {
	around, err := workspace.Find(o.Host, cmp.Or(o.Here, "."))
	if err == nil && around.Root == o.Spec.Workspace && (o.Box.Record.Primary || o.Box.Record.Ticket != nil) {
		return ""
	}
	return " -s " + o.Box.ID.String()
}

// sharedInPlace returns the shares that have the same path inside. The list is never nil.
func sharedInPlace(s *spec.Spec) []string {
	dirs := []string{}
	for _, share := range s.Shares {
		if share.Host == share.Guest {
			dirs = append(dirs, share.Host)
		}
	}
	return dirs
}

// directPaths lists where in the workspace something else is mounted.
func directPaths(s *spec.Spec) (paths []string) {
	add := func(target string) {
		if rel, inside := strings.CutPrefix(target, s.Workspace+"/"); inside {
			paths = append(paths, rel)
		}
	}
	for _, share := range s.Shares {
		add(share.Guest)
	}
	for _, file := range s.Files {
		add(file.Guest)
	}
	return paths
}

// openWorkspace brings the sandbox's copy up to date. It runs beside the rest of the plan.
func (in *instance) openWorkspace(ctx context.Context) (w workspacePlan, err error) {
	s := in.Spec
	if in.checkpoints, err = in.checkpointStore(); err != nil {
		return w, err
	}
	in.recorder = in.checkpoints.Recorder("before a run")
	w.notices = warnOfUnsweptRun(in.Box)
	var notes []string
	in.gate, notes, err = gate.Open(ctx, gate.Options{
		Host: in.Host, Store: in.Store, Box: in.Box, History: in.recorder, Root: s.Workspace, Pick: in.pick(), Observe: in.observeGuard,
		GitDirs: s.GitDirs, Guards: s.Guards, Direct: directPaths(s), Shared: sharedInPlace(s), Review: s.Review, Wall: string(s.Wall), CanLend: in.traits.CanLend(),
		Progress: func(files int64) {
			in.Notify(fmt.Sprintf("copying %s for the sandbox: %d files so far", msg.Escape(s.Workspace), files))
		},
	})
	w.notices = append(w.notices, notes...)
	if err != nil {
		in.reports = append(in.reports, w.notices...)
		return w, err
	}
	in.openingNotes = w.notices
	in.recorder.Begin("before the start")()
	files, env, notices := git.Inside(ctx, in.Host, s.Workspace, in.Box.Dir)
	w.mounts, w.env, w.notices = append(in.gate.Mounts(s.Level != spec.Strict), files...), env, slices.Concat(w.notices, notices)
	w.mounts[0].Covers = append(w.mounts[0].Covers, ticketPins(in.Box.Record.Ticket, s)...)
	return w, nil
}

// ticketPins keeps each repository of a ticket that has several where the ticket's record has it.
func ticketPins(t *store.Ticket, s *spec.Spec) (pins []layout.Cover) {
	if t == nil || len(t.Repos) == 1 || s.Guards.Git == spec.GitHidden {
		return nil
	}
	for _, repo := range t.Repos {
		if _, err := os.Lstat(repo.Worktree + "/.git"); err == nil {
			pins = append(pins, layout.Cover{Path: filepath.Base(repo.Worktree) + "/.git", Guard: layout.Pin})
		}
	}
	return pins
}

// warnOfUnsweptRun is for a sandbox whose last run was killed under a release that wrote straight to the user's files.
func warnOfUnsweptRun(box store.Sandbox) []string {
	if os.Remove(filepath.Join(box.Dir, "baseline")) != nil {
		return nil
	}
	return []string{"warning: the last run here, under an earlier paddock, did not end cleanly, and nothing has checked what it left\n" +
		"  look at git status, at .git/hooks and .git/config, and at any repository that it made"}
}

// startGate has changes cross from now on.
func (in *instance) startGate(ctx context.Context, abilities protocol.Abilities) error {
	if err := in.gate.Unlent(abilities.Unlent); err != nil {
		return err
	}
	in.plan.notices = append(in.plan.notices, in.gate.Report()...)
	in.openingNotes = nil
	if watch := in.gate.WatchFile(); watch != nil {
		if err := in.client.Hold(ctx, watch); err != nil {
			return in.enclosure.Explain(err)
		}
	}
	in.gate.Start(in.client, func(err error) {
		in.gateFailure.Store(&err)
		in.client.Close()
	})
	return nil
}

// closeGate lands the last changes. ended says that no process of the sandbox is left.
func (in *instance) closeGate(ended bool) error {
	if in.gate == nil {
		return nil
	}
	defer in.recorder.Close()
	beside := in.reportBeside()
	reports, err := in.gate.Close(ended)
	in.reports = slices.Concat(in.reports, in.openingNotes, reports, beside)
	if failure := in.gateFailure.Load(); failure != nil {
		in.reports = append(in.reports, "every process in the sandbox was ended: "+msg.Escape((*failure).Error()))
	}
	return err
}

// sendChanges gives the sandbox all that the user has written so far. fresh says that a pod's copy has just been made.
func (in *instance) sendChanges(ctx context.Context, fresh bool) error {
	if err := in.gate.Flush(ctx); err != nil {
		return err
	}
	// A ref that is sent may name objects that a machine reads through its file server.
	if m := in.machine(); m != nil {
		m.Sync(ctx)
	}
	if err := in.copies.beforeCommand(ctx, fresh); err != nil {
		return in.enclosure.Explain(err)
	}
	return nil
}

// landChanges gives the user all that the sandbox has written so far.
func (in *instance) landChanges() error {
	in.copies.afterCommand()
	err := in.gate.Flush(context.Background())
	if errors.Is(err, gate.ErrMoved) {
		return err
	}
	return nil
}

// withheld is empty for a preview, which has no gate.
func (in *instance) withheld() agent.Withheld {
	if in.gate == nil {
		return agent.Withheld{}
	}
	return agent.Withheld(in.gate.KeptOut())
}

// Begin says that a user starts to run commands, whose changes get a checkpoint with that title unless it is "".
// The caller must call end after the last of them.
func (l *Live) Begin(title string) (end func()) { return l.in.begin(title) }

func (in *instance) begin(title string) (end func()) {
	if title != "" {
		title = "before " + title
	}
	return in.recorder.Begin(title)
}

// Sync lands the changes at or below paths that wait for review, or all of them, and brings a pod's work back.
// It returns escaped lines for the user.
func (l *Live) Sync(ctx context.Context, paths []string) ([]string, error) {
	defer l.in.recorder.Begin(BeforeSync)()
	lines, err := l.in.syncCopies(ctx)
	if err != nil {
		return append(l.Report(), lines...), err
	}
	landed, err := l.in.gate.Release(ctx, paths)
	if landed > 0 || len(lines) == 0 {
		lines = append(lines, DescribeLanded(landed))
	}
	return append(l.Report(), lines...), err
}

// BeforeSync is the reason of the checkpoint that paddock sync makes.
const BeforeSync = "before sync"

// DescribeLanded says what paddock sync has done.
func DescribeLanded(paths int) string {
	if paths == 0 {
		return "everything has landed"
	}
	return fmt.Sprintf("paths that have landed now: %d", paths)
}
