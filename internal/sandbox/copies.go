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

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/replica"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// homeCaches stay where they are made. They are large, and can be made again.
const homeCaches = "/.cache/\n/.npm/\n/go/\n/.cargo/registry/\n/.cargo/git/\n/.rustup/\n/.m2/repository/\n/.gradle/\n/.local/share/pnpm/\nnode_modules/\n"

// maxSyncNotes bounds the lines that wait for a user.
const maxSyncNotes = 100

// While a command runs, a sync follows the last after minSyncPause, or up to maxSyncPause if nothing has been changing.
// For a large tree the pause is longer: syncPauseFactor times as long as it takes to find that nothing has changed.
const minSyncPause, maxSyncPause, syncPauseFactor = time.Second, 4 * time.Second, 20

// copies keeps an enclosure on another machine in step with the host.
type copies struct {
	*replica.Replica
	remote wall.Remote
	client *link.Client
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
	used bool
	// running counts the commands, and idle is closed when the last of them ends.
	running int
	idle    chan struct{}
	notes   []string
}

// trees returns what is to be copied for each Bind, by its place in mounts.
func (in *instance) trees(mounts []layout.Mount) (map[int]replica.Tree, error) {
	trees := map[int]replica.Tree{}
	for i, m := range mounts {
		replaced := slices.ContainsFunc(mounts[i+1:], func(later layout.Mount) bool { return later.Target == m.Target })
		if m.Kind != layout.Bind || m.Target == layout.Self || replaced {
			continue
		}
		info, err := os.Lstat(m.Source)
		if m.Optional && errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		} else if !info.IsDir() && !info.Mode().IsRegular() {
			return nil, hint.With(fmt.Errorf("%s is no file or directory, so the %s wall cannot copy it", text.Escape(m.Source), in.Spec.Wall),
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
			t.Ignores, t.CarriesIgnored = git.UserIgnores(in.Host), true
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
func (in *instance) copyIn(ctx context.Context, remote wall.Remote, setup link.Setup) (link.Setup, error) {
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
	c := &copies{remote: remote, client: in.client, ledger: l, began: map[replica.Way]time.Time{}}
	c.Replica = &replica.Replica{Dir: l.path, Trees: l.Trees}
	c.background, c.stopBackground = context.WithCancel(context.Background())
	in.copies = c
	if err := in.gate.Reserve(l.path); err != nil {
		return setup, err
	}
	slow := time.AfterFunc(2*time.Second, func() { in.Notify("copying " + text.Escape(in.Spec.Workspace) + " into the sandbox") })
	defer slow.Stop()
	if _, err := c.sync(ctx, replica.Send|replica.Anew); err != nil {
		return setup, in.enclosure.Explain(err)
	}
	if err := l.markFilled(); err != nil {
		return setup, err
	}
	c.filled = true
	var mounts []layout.Mount
	for i, m := range setup.Mounts {
		if t, ok := trees[i]; ok {
			if m.Covers, err = in.copies.Copied(t, m.Covers); err != nil {
				return setup, err
			}
			m.Source = remote.Copies() + "/" + t.Copy()
		} else if m.Kind == layout.Bind && m.Target != layout.Self {
			continue
		}
		mounts = append(mounts, m)
	}
	setup.Mounts = mounts
	return setup, nil
}

// openLedger records that the enclosure may hold work from now on.
func (in *instance) openLedger(held heldBy) (*ledger, error) {
	l := in.volumeLedger
	if l == nil {
		return newLedger(newLedgerPath(in.Box), held)
	}
	held.Volume = l.Volume
	if err := l.write(held); err != nil {
		return nil, err
	}
	return l, l.moveTo(newLedgerPath(in.Box))
}

// sync does nothing if one that began after the call has done the same. Only the last one is a plain Bring.
func (c *copies) sync(ctx context.Context, way replica.Way) (replica.Report, error) {
	asked := time.Now()
	c.syncing.Lock()
	defer c.syncing.Unlock()
	if c.closed || way != replica.Bring && (c.began[way].After(asked) || c.began[replica.Both].After(asked)) {
		return replica.Report{}, nil
	}
	began := time.Now()
	asking := ctx
	// Giving up ends the link, so any other sync waits for one that is broken to come back.
	if c.closed = way == replica.Bring; c.closed {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, replica.Silence)
		defer cancel()
	}
	stream, err := c.client.Copies(asking, c.remote.Copies())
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

// beforeCommand sends the host's changes, unless the copies are known to be fresh. Like the next three, it takes a nil c.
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

// duringCommand keeps the two sides in step until every command has called end.
func (c *copies) duringCommand() (end func()) {
	if c == nil {
		return func() {}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running++; c.running == 1 {
		c.idle = make(chan struct{})
		go c.syncUntil(c.idle)
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.running--; c.running == 0 {
			close(c.idle)
		}
	}
}

func (c *copies) afterCommand() {
	if c == nil {
		return
	}
	if _, err := c.sync(context.Background(), replica.Both); err != nil && !errors.Is(err, link.ErrLost) {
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

func (c *copies) syncUntil(idle <-chan struct{}) {
	for pause := minSyncPause; ; {
		select {
		case <-idle:
			return
		case <-c.background.Done():
			return
		case <-time.After(pause):
		}
		began := time.Now()
		// The sync at the command's end reports a failure that lasts.
		report, err := c.sync(c.background, replica.Both|replica.Meanwhile)
		switch {
		case err != nil:
			pause = maxSyncPause
		case report.Sent+report.Brought > 0:
			pause = minSyncPause
		default:
			// A sync that took very long has waited for the link, and says nothing of the tree's size.
			pause = max(min(2*pause, maxSyncPause), min(syncPauseFactor*time.Since(began), time.Minute))
		}
	}
}

// close brings back all that is left, once no process is. After an error the enclosure must stay.
func (c *copies) close() error {
	defer c.stopBackground()
	// A sync in the background may be waiting for a link that never comes back.
	defer time.AfterFunc(replica.Silence, c.stopBackground).Stop()
	c.mu.Lock()
	used := c.used
	c.mu.Unlock()
	if !c.filled && c.ledger.Volume.Name != "" {
		// The volume may have files that the ledger lacks, which would pass for new ones. A rescue compares them with their originals.
		c.ledger.release()
		return nil
	}
	if used {
		if err := whole(c.sync(context.Background(), replica.Bring)); err != nil {
			c.ledger.release()
			return err
		}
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

// syncPod brings a remote sandbox's changes back and sends it the host's. It returns escaped lines for the user.
func (in *instance) syncPod(ctx context.Context) ([]string, error) {
	if in.copies == nil {
		return nil, nil
	} else if err := in.gate.Flush(ctx); err != nil {
		return nil, err
	}
	report, err := in.copies.sync(ctx, replica.Both)
	if err := whole(report, err); err != nil {
		return nil, hint.With(fmt.Errorf("not all of the sandbox's work has come back: %w", err), "mend that, and run paddock sync again")
	}
	return []string{fmt.Sprintf("files and refs brought back: %d; sent: %d", report.Brought, report.Sent)}, nil
}
