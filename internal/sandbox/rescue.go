package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// errStrandedWork reports work that is still on another machine, and says how to fetch or discard it.
func errStrandedWork(id store.ID, recovery *recoveryDir, cause error) error {
	where, when := "on the other machine", " before it ends by itself"
	if recovery.Volume.Name != "" {
		where, when = "in the volume "+recovery.Volume.Name, ""
	}
	return msg.WithHint(fmt.Errorf("work in %s has not come back, so it is left %s: %w", id, where, cause),
		fmt.Sprintf("fetch it with paddock sync %s%s, or give it up with paddock down --force %[1]s", id, when))
}

// Rescue fetches the work from each remote pod or container of a sandbox whose supervisor is gone, and then removes the
// pod or container. With force, it does so even if the work cannot be fetched. found reports whether there was anything
// to rescue. Only Host, Store, Box and Notify of opts are used.
func Rescue(ctx context.Context, opts Options, force bool) (found bool, err error) {
	for recovery := range unlockedRecoveryDirs(opts.Box, pendingDir) {
		found = true
		fetchErr := opts.readAndFetch(ctx, recovery)
		switch {
		case errors.Is(fetchErr, wall.ErrGone):
			opts.Notify(msg.Escape(fetchErr.Error()) + ", and with it what changed there after the last sync")
		case fetchErr != nil && force:
			opts.Notify("giving up the work that has not come back: " + msg.Escape(fetchErr.Error()))
		case fetchErr != nil:
			recovery.release()
			err = errStrandedWork(opts.Box.ID, recovery, fetchErr)
			continue
		}
		if fetchErr != nil && recovery.Volume.Name != "" {
			// The volume is removed, so that the abandoned work does not reappear at the next start.
			if err := opts.removeVolume(ctx, recovery); err != nil {
				opts.Notify("warning: " + msg.Escape(err.Error()))
			}
			err = cmp.Or(err, recovery.remove())
			continue
		}
		if keeper, ok := walls()[recovery.Wall].(wall.Recoverer); ok {
			if err := keeper.Discard(ctx, opts.hostFor(recovery), recovery.Handle); err != nil {
				opts.Notify("warning: the sandbox is left to end by itself: " + msg.Escape(err.Error()))
			}
		}
		err = cmp.Or(err, recovery.finish())
	}
	return found, err
}

// readAndFetch loads the record of recovery, and fetches the work that it describes, if there can be any.
func (o Options) readAndFetch(ctx context.Context, recovery *recoveryDir) error {
	if err := recovery.read(); err != nil {
		return err
	}
	keeper, ok := walls()[recovery.Wall].(wall.Recoverer)
	if !ok {
		return fmt.Errorf("this paddock has no %s wall", msg.Escape(string(recovery.Wall)))
	}
	if recovery.isUnfilled() {
		return nil
	}
	return o.fetchWork(ctx, keeper, recovery)
}

// hostFor returns a Host that distrusts every directory to which the sandbox of recovery could write.
func (o Options) hostFor(recovery *recoveryDir) host.Host {
	h := o.Host
	h.Untrusted = append(slices.Clone(h.Untrusted), o.Store.State)
	for _, t := range recovery.Trees {
		if t.Writable {
			h.Untrusted = append(h.Untrusted, t.Source)
		}
	}
	return h
}

// fetchWork syncs the remote work into a copy of the workspace. From there the gate lands it, under the guards that the
// sandbox ran with.
func (o Options) fetchWork(ctx context.Context, keeper wall.Recoverer, recovery *recoveryDir) error {
	o.Host = o.hostFor(recovery)
	checkpoints, err := checkpoint.Open(o.Host, o.Store, recovery.Workspace)
	if err != nil {
		return err
	}
	stream, err := keeper.Reopen(ctx, o.Host, recovery.Handle)
	if err != nil {
		return err
	}
	defer stream.Close()
	recorder := checkpoints.Recorder(BeforeSync)
	defer recorder.Close()
	endChanges := recorder.Begin(BeforeSync)
	defer endChanges()
	options := gate.Options{
		Host: o.Host, Store: o.Store, Box: o.Box, History: recorder, SandboxFlag: " -s " + o.Box.ID.String(),
		Root: recovery.Workspace.Root, GitDirs: recovery.Workspace.GitDirs, Guards: recovery.Workspace.Guards, Wall: string(recovery.Wall),
	}
	bring := func(dirs map[string]string) error {
		r := recovery.replicaInto(dirs)
		defer r.Close()
		report, err := r.Sync(ctx, stream, replica.Bring)
		o.notifyAll(report.Notes...)
		if err == nil {
			o.Notify(fmt.Sprintf("files and refs brought back from where %s ran last: %d", o.Box.ID, report.Brought))
		}
		return errIfIncomplete(report, err)
	}
	var lines []string
	if recovery.usesGateCopy() {
		lines, err = gate.Fill(ctx, options, recovery.path, bring)
	} else {
		lines, err = gate.FillFresh(ctx, options, bring)
	}
	o.notifyAll(lines...)
	return err
}

// replicaInto returns the host's side of a rescue's sync. dirs maps the workspace and each git directory to the copy
// that is written in its place. Those without an entry are not synced.
func (d *recoveryDir) replicaInto(dirs map[string]string) *replica.Replica {
	var trees []replica.Tree
	for _, t := range d.Trees {
		t.Dir = dirs[t.Source]
		gated := t.Project || t.Git
		if t.Dir != "" || !gated {
			trees = append(trees, t)
		}
	}
	r := replica.New(d.path, trees)
	if !d.usesGateCopy() {
		// A sandbox with a record of version 1 has empty files in place of secrets, where the gate's copy has
		// stand-ins.
		guards := rules.New(d.Workspace.Guards, rules.Found{})
		const isDir = false
		r.Secret = func(path string) bool { return guards.Secret(path, isDir) != secrets.None }
	}
	return r
}

// TryRescue is Rescue for a command that continues whatever the outcome. It returns the messages and any error as
// notices.
func (o Options) TryRescue(ctx context.Context) (notices []string) {
	o.Notify = func(line string) { notices = append(notices, line) }
	const force = false
	if _, err := Rescue(ctx, o, force); err != nil {
		notices = append(notices, "warning: "+msg.Escape(err.Error())+"\n  "+msg.Hint(err))
	}
	return notices
}
