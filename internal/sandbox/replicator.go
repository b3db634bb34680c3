package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// maxSyncNotes limits the number of lines that are queued for the user.
const maxSyncNotes = 100

// After a background sync of more than burstSize paths, the next one waits burstPauseFactor times as long as that sync
// took, and at most maxSyncPause. This leaves most of the sandbox's CPU to the build or unpacking that causes the
// changes, and lets one sync carry many files.
const (
	burstSize        = 50
	burstPauseFactor = 8
	maxSyncPause     = 10 * time.Second
)

// A replicator keeps the host's files in sync with their replicas on a disk that belongs to the sandbox. It is used for
// walls that do not mount the host's directories directly: a VM, a pod, or a container on another machine.
type replicator struct {
	*replica.Replica
	client *protocol.Client
	// dir is the guest's directory for the replicas. persistent reports whether they are still there at the next start.
	dir        string
	persistent bool
	// remote and recovery are set only if the sandbox runs on another machine.
	remote   wall.Remote
	recovery *recoveryDir
	// background is the context of the syncs that run in the background.
	background     context.Context
	stopBackground context.CancelFunc

	// syncing is held during each sync, and guards the next three fields.
	syncing sync.Mutex
	// lastSyncStart records, for each direction, when the last complete sync began.
	lastSyncStart map[replica.Mode]time.Time
	// closed is set by the final sync. No sync runs after that.
	closed bool
	// filled is set once the first sync has succeeded.
	filled bool

	mu sync.Mutex
	// used is set once a command has started. Before that, the replicas hold no work that could be lost.
	used  bool
	notes []string
}

// newReplicator creates the instance's replicator, and arranges for stop to close it. dir is a directory of the guest,
// and stateDir is where the host records what has been synced.
func (in *instance) newReplicator(dir, stateDir string, trees []replica.Tree) *replicator {
	copier := &replicator{Replica: replica.New(stateDir, trees), client: in.client, dir: dir, lastSyncStart: map[replica.Mode]time.Time{}}
	copier.background, copier.stopBackground = context.WithCancel(context.Background())
	in.replicator = copier
	in.cleanups = append(in.cleanups, func() error {
		copier.stopBackground()
		copier.Close()
		return nil
	})
	return copier
}

// sync runs one sync in the given direction. It does nothing if an equivalent sync began after this call was made, or
// if the final sync has run. A sync that does not send is the final one.
func (c *replicator) sync(ctx context.Context, mode replica.Mode) (replica.Report, error) {
	requested := time.Now()
	c.syncing.Lock()
	defer c.syncing.Unlock()
	final := mode&replica.Send == 0
	alreadyDone := c.lastSyncStart[mode].After(requested) || c.lastSyncStart[replica.Both].After(requested)
	if c.closed || alreadyDone && !final {
		return replica.Report{}, nil
	}
	began := time.Now()
	// A request that times out closes the link, so only the final sync has a timeout. The others wait for a broken link
	// to reconnect.
	openCtx := ctx
	if final {
		c.closed = true
		var cancel context.CancelFunc
		openCtx, cancel = context.WithTimeout(ctx, replica.IdleTimeout)
		defer cancel()
	}
	stream, err := c.client.Copies(openCtx, c.dir)
	if err != nil {
		return replica.Report{}, err
	}
	report, err := c.Sync(ctx, stream, mode)
	c.addNotes(report.Notes...)
	if err != nil {
		return report, fmt.Errorf("syncing with the sandbox: %w", err)
	}
	if report.Left == 0 {
		c.lastSyncStart[mode] = began
	}
	return report, nil
}

// beforeCommand sends the host's changes, unless justCopied says that there can be none. It does nothing if c is nil.
func (c *replicator) beforeCommand(ctx context.Context, justCopied bool) (err error) {
	if c == nil {
		return nil
	}
	if !justCopied {
		_, err = c.sync(ctx, replica.Send)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = true
	return err
}

// afterCommand syncs in both directions, and queues a warning if that fails. It does nothing if c is nil.
func (c *replicator) afterCommand() {
	if c == nil {
		return
	}
	if _, err := c.sync(context.Background(), replica.Both); err != nil && !errors.Is(err, protocol.ErrLost) {
		c.addNotes("warning: " + err.Error() + "\n  paddock sync tries again")
	}
}

// drainNotes returns the queued lines for the user, and empties the queue. It returns nothing if c is nil.
func (c *replicator) drainNotes() (notes []string) {
	if c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		notes, c.notes = c.notes, nil
	}
	return notes
}

// addNotes queues lines for the user, except those that are queued already.
func (c *replicator) addNotes(notes ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, note := range notes {
		if len(c.notes) < maxSyncNotes && !slices.Contains(c.notes, note) {
			c.notes = append(c.notes, note)
		}
	}
}

// startBackgroundSync syncs changes in both directions as they happen, until the sandbox stops.
func (c *replicator) startBackgroundSync(ctx context.Context) error {
	stream, err := c.client.Copies(ctx, c.dir)
	if err != nil {
		return err
	}
	go c.Follow(c.background, stream, func() {
		began := time.Now()
		// An error is not reported here. If it persists, the sync at the end of the command reports it.
		report, err := c.sync(c.background, replica.Both|replica.Background)
		// Without a pause, a guest that keeps reporting changes could occupy one of the host's cores.
		pause := time.Since(began)
		if err != nil {
			pause = time.Second
		} else if report.Changes > burstSize {
			pause *= burstPauseFactor
		}
		select {
		case <-time.After(min(pause, maxSyncPause)):
		case <-c.background.Done():
		}
	})
	return nil
}

// finalSync fetches the remaining changes from the sandbox. No process may be left in it.
func (c *replicator) finalSync() error {
	defer c.stopBackground()
	// A background sync may be waiting for a link that will never reconnect.
	watchdog := time.AfterFunc(replica.IdleTimeout, c.stopBackground)
	defer watchdog.Stop()
	c.mu.Lock()
	used := c.used
	c.mu.Unlock()
	if !used || !c.filled {
		c.forbidSyncs()
		return nil
	}
	mode := replica.Bring
	if c.persistent {
		mode |= replica.SaveListings
	}
	return errIfIncomplete(c.sync(context.Background(), mode))
}

// forbidSyncs waits for a running sync to end, and prevents any further one.
func (c *replicator) forbidSyncs() {
	c.syncing.Lock()
	defer c.syncing.Unlock()
	c.closed = true
}

// closeReplicator runs the final sync, once no process is left. After an error, a remote sandbox still holds work and
// must not be destroyed.
func (in *instance) closeReplicator() error {
	copier := in.replicator
	if in.asleep.Load() {
		return nil
	}
	if copier.remote == nil {
		return copier.finalSync()
	}
	if err := copier.finalSync(); err != nil {
		copier.recovery.release()
		return err
	}
	return copier.recovery.finish()
}

// errIfIncomplete returns the error of a sync, or a new error if the sync has left work in the sandbox.
func errIfIncomplete(report replica.Report, err error) error {
	if err == nil && report.Left > 0 {
		return fmt.Errorf("paths still in the sandbox: %d", report.Left)
	}
	return err
}

// syncReplicator syncs in both directions for `paddock sync`. It returns escaped lines for the user.
func (in *instance) syncReplicator(ctx context.Context) ([]string, error) {
	if in.replicator == nil {
		return nil, nil
	}
	if err := in.gate.Flush(ctx); err != nil {
		return nil, err
	}
	report, err := in.replicator.sync(ctx, replica.Both)
	if err := errIfIncomplete(report, err); err != nil {
		return nil, msg.WithHint(fmt.Errorf("not all of the sandbox's work has come back: %w", err), "fix that, and run paddock sync again")
	}
	if report.Brought+report.Sent == 0 {
		return nil, nil
	}
	return []string{fmt.Sprintf("files and refs brought back: %d; sent: %d", report.Brought, report.Sent)}, nil
}
