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

func stranded(id store.ID, l *ledger, cause error) error {
	where, when := "on the other machine", " before it ends by itself"
	if l.Volume.Name != "" {
		where, when = "in the volume "+l.Volume.Name, ""
	}
	return msg.WithHint(fmt.Errorf("work in %s has not come back, so it is left %s: %w", id, where, cause),
		fmt.Sprintf("fetch it with paddock sync %s%s, or give it up with paddock down --force %[1]s", id, when))
}

// Rescue fetches the work from each remote enclosure of a sandbox that has lost its supervisor, and then ends that enclosure.
// With force it ends it even if the work cannot be had. It reports whether there was any. Of o it needs Host, Store, Box and Notify.
func Rescue(ctx context.Context, o Options, force bool) (found bool, err error) {
	for l := range freeLedgers(o.Box, ledgersDir) {
		found = true
		failure := l.read()
		keeper, ok := walls()[l.Wall].(wall.Keeper)
		if failure == nil && !ok {
			failure = fmt.Errorf("this paddock has no %s wall", msg.Escape(string(l.Wall)))
		} else if failure == nil && !l.isUnfilled() {
			failure = o.fetch(ctx, keeper, l)
		}
		switch {
		case errors.Is(failure, wall.ErrGone):
			o.Notify(msg.Escape(failure.Error()) + ", and with it what changed there after the last sync")
		case failure != nil && force:
			o.Notify("giving up the work that has not come back: " + msg.Escape(failure.Error()))
		case failure != nil:
			l.release()
			err = stranded(o.Box.ID, l, failure)
			continue
		}
		if failure != nil && l.Volume.Name != "" {
			// Work that was given up must not turn up at the next start.
			if err := o.removeVolume(ctx, l); err != nil {
				o.Notify("warning: " + msg.Escape(err.Error()))
			}
			err = cmp.Or(err, l.remove())
			continue
		}
		if ok {
			if err := keeper.Discard(ctx, o.hostFor(l), l.Handle); err != nil {
				o.Notify("warning: the sandbox is left to end by itself: " + msg.Escape(err.Error()))
			}
		}
		err = cmp.Or(err, l.settle())
	}
	return found, err
}

// hostFor returns a Host that trusts nothing which the ledger's enclosure could write.
func (o Options) hostFor(l *ledger) host.Host {
	h := o.Host
	h.Untrusted = append(slices.Clone(h.Untrusted), o.Store.State)
	for _, t := range l.Trees {
		if t.Writable {
			h.Untrusted = append(h.Untrusted, t.Source)
		}
	}
	return h
}

// fetch brings an enclosure's work into a copy of the workspace, from where it lands under the guards that it ran with.
func (o Options) fetch(ctx context.Context, keeper wall.Keeper, l *ledger) error {
	o.Host = o.hostFor(l)
	checkpoints, err := checkpoint.Open(o.Host, o.Store, l.Workspace)
	if err != nil {
		return err
	}
	stream, err := keeper.Reopen(ctx, o.Host, l.Handle)
	if err != nil {
		return err
	}
	defer stream.Close()
	recorder := checkpoints.Recorder(BeforeSync)
	defer recorder.Close()
	defer recorder.Begin(BeforeSync)()
	options := gate.Options{
		Host: o.Host, Store: o.Store, Box: o.Box, History: recorder, Pick: " -s " + o.Box.ID.String(),
		Root: l.Workspace.Root, GitDirs: l.Workspace.GitDirs, Guards: l.Workspace.Guards, Wall: string(l.Wall),
	}
	bring := func(dirs map[string]string) error {
		r := l.replicaInto(dirs)
		defer r.Close()
		report, err := r.Sync(ctx, stream, replica.Bring)
		if o.notifyAll(report.Notes...); err == nil {
			o.Notify(fmt.Sprintf("files and refs brought back from where %s ran last: %d", o.Box.ID, report.Brought))
		}
		return whole(report, err)
	}
	var lines []string
	if l.hasCopy() {
		lines, err = gate.Fill(ctx, options, l.path, bring)
	} else {
		lines, err = gate.FillFresh(ctx, options, bring)
	}
	o.notifyAll(lines...)
	return err
}

// replicaInto returns the host's end of a fetch. It writes the workspace and its git directories only in dirs.
func (l *ledger) replicaInto(dirs map[string]string) *replica.Replica {
	var trees []replica.Tree
	for _, t := range l.Trees {
		if t.Dir = dirs[t.Source]; t.Dir != "" || !t.Project && !t.Git {
			trees = append(trees, t)
		}
	}
	r := replica.New(l.path, trees)
	if !l.hasCopy() {
		// Such an enclosure has empty files for the secrets, where the copy has stand-ins.
		guards := rules.New(l.Workspace.Guards, rules.Found{})
		r.Secret = func(path string) bool { return guards.Secret(path, false) != secrets.None }
	}
	return r
}

// TryRescue is Rescue for a command that goes on whatever comes of it. It returns notices.
func (o Options) TryRescue(ctx context.Context) (notices []string) {
	o.Notify = func(line string) { notices = append(notices, line) }
	if _, err := Rescue(ctx, o, false); err != nil {
		notices = append(notices, "warning: "+msg.Escape(err.Error())+"\n  "+msg.Hint(err))
	}
	return notices
}
