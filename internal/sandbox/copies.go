package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// homeCaches stay where they are made. They are large, and can be made again.
const homeCaches = "/.cache/\n/.npm/\n/go/\n/.cargo/registry/\n/.cargo/git/\n/.rustup/\n/.m2/repository/\n/.gradle/\n/.local/share/pnpm/\nnode_modules/\n"

// maxSyncNotes bounds the lines that wait for a user.
const maxSyncNotes = 100

// A sync that carries more than burstSize paths is followed by a pause, burstPause times as long as it took and at most
// maxSyncPause. An unpacking or a build then keeps most of the sandbox's processor, and one sync carries many of its files.
const burstSize, burstPause, maxSyncPause = 50, 8, 10 * time.Second

// copies keeps the files that an enclosure has on a disk of its own in step with the host's.
type copies struct {
	*replica.Replica
	client *protocol.Client
	// dir is where the guest keeps them, and lasting says that a later sandbox finds them there.
	dir     string
	lasting bool
	// remote and ledger are set if the enclosure is on another machine.
	remote wall.Remote
	ledger *ledger
	// background is the context of the syncs that nobody waits for.
	background     context.Context
	stopBackground context.CancelFunc

	// syncing is held for each sync.
	syncing sync.Mutex
	// began is when the last sync that went well did, for each way.
	began map[replica.Way]time.Time
	// closed is set by the last sync.
	closed bool
	// filled is set once the first sync is through.
	filled bool

	mu sync.Mutex
	// used is set once a command has started. Until then nothing is there to lose.
	used  bool
	notes []string
}

func (in *instance) newCopies(dir, stateDir string, trees []replica.Tree) *copies {
	c := &copies{Replica: replica.New(stateDir, trees), client: in.client, dir: dir, began: map[replica.Way]time.Time{}}
	c.background, c.stopBackground = context.WithCancel(context.Background())
	in.copies = c
	in.cleanups = append(in.cleanups, func() error {
		c.stopBackground()
		c.Close()
		return nil
	})
	return c
}

// trees returns what is to be copied for each Bind, by its place in mounts. A machine gets only the gate's copy that way.
func (in *instance) trees(mounts []layout.Mount) (map[int]replica.Tree, error) {
	trees := map[int]replica.Tree{}
	for i, m := range mounts {
		replaced := slices.ContainsFunc(mounts[i+1:], func(later layout.Mount) bool { return later.Target == m.Target })
		if m.Kind != layout.Bind || m.Target == layout.Self || replaced || in.machine() != nil && !m.Gated {
			continue
		}
		info, err := os.Lstat(m.Source)
		if m.Optional && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		} else if !info.IsDir() && !info.Mode().IsRegular() {
			return nil, msg.WithHint(fmt.Errorf("%s is no file or directory, so the %s wall cannot copy it", msg.Escape(m.Source), in.Spec.Wall),
				"leave that share out, or offer the service on a port with --host-port")
		}
		t := replica.Tree{
			Source: m.Source, IsFile: !info.IsDir(), Writable: m.Writable, Covers: slices.Clone(m.Covers),
			Project: m.Target == in.Spec.Workspace, Git: slices.Contains(in.Spec.GitDirs, m.Target),
		}
		if t.Project || t.Git {
			t.Source, t.Dir = m.Target, m.Source
		}
		if t.Project {
			t.Ignores, t.Carries = git.UserIgnores(in.Host), replica.NoBuilds
			if in.machine() != nil {
				t.Carries, t.Own = replica.NoDependencies, in.gate.KeptOut().Own
			}
			if in.volumeLedger != nil {
				// It lasts there, and may be built for another system than the user's. So it stays even if git does not ignore it.
				t.Ignores += "\nnode_modules/\n"
			}
		} else if m.Source == in.Box.Home() {
			t.Ignores = homeCaches
		}
		// What another mount hides is not seen inside, and so does not leave the host.
		for _, other := range mounts {
			if other.Target != m.Target && host.Within(m.Target, other.Target) {
				t.Covers = append(t.Covers, layout.Cover{Path: relative(m.Target, other.Target), Guard: layout.Mask})
			}
		}
		trees[i] = t
	}
	return trees, nil
}

// copyIn gives a remote enclosure the host's files, and returns the Setup that mounts those copies.
func (in *instance) copyIn(ctx context.Context, remote wall.Remote, setup protocol.Setup) (protocol.Setup, error) {
	trees, err := in.trees(setup.Mounts)
	if err != nil {
		return setup, err
	}
	s := in.Spec
	held := heldBy{Wall: s.Wall, Handle: remote.Handle(), Workspace: workspace.Workspace{Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs, Guards: s.Guards}}
	for i := range setup.Mounts {
		t, ok := trees[i]
		// A tree that is mounted twice is copied once, under the covers of both.
		if same := slices.IndexFunc(held.Trees, func(other replica.Tree) bool { return other.Source == t.Source }); same >= 0 {
			held.Trees[same].Covers = slices.Concat(held.Trees[same].Covers, t.Covers)
			held.Trees[same].Writable = held.Trees[same].Writable || t.Writable
		} else if ok {
			held.Trees = append(held.Trees, t)
		}
	}
	l, err := in.openLedger(held)
	if err != nil {
		return setup, err
	}
	c := in.newCopies(remote.Copies(), l.path, l.Trees)
	c.remote, c.ledger, c.lasting = remote, l, l.Volume.Name != ""
	if err := in.gate.Reserve(l.path); err != nil {
		return setup, err
	}
	if err := in.fill(ctx, replica.Send|replica.Anew); err != nil {
		return setup, err
	}
	if err := l.markFilled(); err != nil {
		return setup, err
	}
	var mounts []layout.Mount
	for i, m := range setup.Mounts {
		if t, ok := trees[i]; ok {
			mounts = append(mounts, c.mountOf(t, m))
		} else if m.Kind != layout.Bind || m.Target == layout.Self {
			mounts = append(mounts, m)
		}
	}
	setup.Mounts = mounts
	return setup, nil
}

// fill does the first sync. No command may run on a workspace that has arrived only in part.
func (in *instance) fill(ctx context.Context, way replica.Way) error {
	slow := time.AfterFunc(2*time.Second, func() { in.Notify("copying " + msg.Escape(in.Spec.Workspace) + " into the sandbox") })
	defer slow.Stop()
	report, err := in.copies.sync(ctx, way)
	if err != nil {
		return in.enclosure.Explain(err)
	} else if report.Unsent > 0 {
		return msg.WithHint(fmt.Errorf("the sandbox could not store %d of the files", report.Unsent), "see the lines above; its disk may be full")
	}
	if report.Left > 0 {
		in.copies.addNotes("warning: what has not come back is lost if the machine crashes")
	}
	in.copies.filled = true
	return nil
}

// mountOf returns m with the guest's copy of its tree as the source.
func (c *copies) mountOf(t replica.Tree, m layout.Mount) layout.Mount {
	m.Source, m.Covers = c.dir+"/"+t.Copy(), c.Copied(t.Source, m.Covers)
	return m
}

// openLedger records that the enclosure may hold work from now on.
func (in *instance) openLedger(held heldBy) (*ledger, error) {
	l := in.volumeLedger
	if l == nil {
		l, err := newLedger(newLedgerPath(in.Box), held)
		if err != nil {
			return nil, err
		}
		return l, l.markUnfilled()
	}
	held.Volume = l.Volume
	if err := errors.Join(l.markUnfilled(), l.write(held)); err != nil {
		return nil, err
	}
	return l, l.moveTo(newLedgerPath(in.Box))
}

// sync does nothing if one that began after the call has done the same. Only the last one sends nothing.
func (c *copies) sync(ctx context.Context, way replica.Way) (replica.Report, error) {
	asked := time.Now()
	c.syncing.Lock()
	defer c.syncing.Unlock()
	last := way&replica.Send == 0
	if c.closed || !last && (c.began[way].After(asked) || c.began[replica.Both].After(asked)) {
		return replica.Report{}, nil
	}
	began := time.Now()
	asking := ctx
	// Giving up ends the link, so any other sync waits for one that is broken to come back.
	if last {
		c.closed = true
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, replica.Silence)
		defer cancel()
	}
	stream, err := c.client.Copies(asking, c.dir)
	if err != nil {
		return replica.Report{}, err
	}
	report, err := c.Sync(ctx, stream, way)
	c.addNotes(report.Notes...)
	if err != nil {
		return report, fmt.Errorf("syncing with the sandbox: %w", err)
	}
	if report.Left == 0 {
		c.began[way] = began
	}
	return report, nil
}

// beforeCommand sends the host's changes, unless the copies are known to be fresh. Like the next two, it takes a nil c.
func (c *copies) beforeCommand(ctx context.Context, fresh bool) (err error) {
	if c == nil {
		return nil
	} else if !fresh {
		_, err = c.sync(ctx, replica.Send)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = true
	return err
}

func (c *copies) afterCommand() {
	if c == nil {
		return
	}
	if _, err := c.sync(context.Background(), replica.Both); err != nil && !errors.Is(err, protocol.ErrLost) {
		c.addNotes("warning: " + err.Error() + "\n  paddock sync tries again")
	}
}

func (c *copies) takeNotes() (notes []string) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		notes, c.notes = c.notes, nil
	}
	return notes
}

func (c *copies) addNotes(notes ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, note := range notes {
		if len(c.notes) < maxSyncNotes && !slices.Contains(c.notes, note) {
			c.notes = append(c.notes, note)
		}
	}
}

// follow carries changes both ways as they happen, until the sandbox stops.
func (c *copies) follow(ctx context.Context) error {
	stream, err := c.client.Copies(ctx, c.dir)
	if err != nil {
		return err
	}
	go c.Follow(c.background, stream, func() {
		began := time.Now()
		// The sync at a command's end reports a failure that lasts.
		report, err := c.sync(c.background, replica.Both|replica.Meanwhile)
		// With no pause at all, a guest that keeps reporting changes could occupy a core of the host's.
		pause := time.Since(began)
		if err != nil {
			pause = time.Second
		} else if report.Changes > burstSize {
			pause *= burstPause
		}
		select {
		case <-time.After(min(pause, maxSyncPause)):
		case <-c.background.Done():
		}
	})
	return nil
}

// bringBack does the last sync, once no process is left.
func (c *copies) bringBack() error {
	defer c.stopBackground()
	// A sync in the background may be waiting for a link that never comes back.
	defer time.AfterFunc(replica.Silence, c.stopBackground).Stop()
	c.mu.Lock()
	used := c.used
	c.mu.Unlock()
	if !used || !c.filled {
		c.end()
		return nil
	}
	way := replica.Bring
	if c.lasting {
		way |= replica.Remember
	}
	return whole(c.sync(context.Background(), way))
}

// end waits for the sync that is running, and allows no other.
func (c *copies) end() {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	c.closed = true
}

// closeCopies brings back all that is left, once no process is. After an error a remote enclosure must stay.
func (in *instance) closeCopies() error {
	c := in.copies
	if in.asleep.Load() {
		return nil
	} else if c.remote == nil {
		return c.bringBack()
	}
	if err := c.bringBack(); err != nil {
		c.ledger.release()
		return err
	}
	return c.ledger.settle()
}

// whole makes an error of work that a sync has left.
func whole(report replica.Report, err error) error {
	if err == nil && report.Left > 0 {
		return fmt.Errorf("paths left there: %d", report.Left)
	}
	return err
}

// syncCopies brings the sandbox's changes back from its disk, and sends it the host's. It returns escaped lines for the user.
func (in *instance) syncCopies(ctx context.Context) ([]string, error) {
	if in.copies == nil {
		return nil, nil
	} else if err := in.gate.Flush(ctx); err != nil {
		return nil, err
	}
	report, err := in.copies.sync(ctx, replica.Both)
	if err := whole(report, err); err != nil {
		return nil, msg.WithHint(fmt.Errorf("not all of the sandbox's work has come back: %w", err), "mend that, and run paddock sync again")
	}
	if report.Brought+report.Sent == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("files and refs brought back: %d; sent: %d", report.Brought, report.Sent)}, nil
}
