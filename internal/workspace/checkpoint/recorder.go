package checkpoint

import (
	"context"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A Recorder decides which mark a gate's changes are recorded under. It implements the gate's History interface.
type Recorder struct {
	store *Store

	mu sync.Mutex
	// reason is the Reason of the next mark. pending is set if the next change should make a mark.
	reason  string
	pending bool
	// commands counts the running commands. They share one mark, so that starting a command does not split another
	// command's changes across two marks.
	commands int
	// inUse keeps the mark of those commands from being pruned.
	inUse *safefs.Lock
}

// Recorder returns a Recorder that adds changes to the newest mark. If the newest checkpoint is not the mark of a run,
// the Recorder first makes a mark with the given reason.
func (s *Store) Recorder(reason string) *Recorder { return &Recorder{store: s, reason: reason} }

// Dir returns the directory for state that all sandboxes of the workspace share.
func (r *Recorder) Dir() string { return r.store.dir }

// Lock waits until no other process changes the workspace or its checkpoints.
func (r *Recorder) Lock() (unlock func(), err error) { return r.store.lock(context.Background()) }

// Begin records that a command is starting. The command's first change makes a mark with the given reason; if reason is
// empty, its changes are added to the newest mark. The caller must call end after all of those changes have landed.
func (r *Recorder) Begin(reason string) (end func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.commands == 0 {
		r.pending = reason != ""
		if r.pending {
			r.reason = reason
		}
	}
	r.commands++
	return sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.commands--
		if r.commands == 0 {
			r.inUse.Release()
			r.inUse = nil
		}
	})
}

// Mark makes a mark immediately, without waiting for a change.
func (r *Recorder) Mark(ctx context.Context, reason string) (Checkpoint, error) {
	unlock, err := r.store.lock(ctx)
	if err != nil {
		return Checkpoint{}, err
	}
	defer unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reason = reason
	return r.mark()
}

// mark makes a mark, and protects it from pruning. The caller holds r.mu and the store's lock.
func (r *Recorder) mark() (Checkpoint, error) {
	made, err := r.store.addMark(record{Checkpoint: Checkpoint{Reason: r.reason}})
	if err != nil {
		return Checkpoint{}, err
	}
	r.pending = false
	if r.inUse == nil {
		r.inUse, _ = safefs.LockPath(r.store.segmentDir(made.ID), safefs.Shared) // Without the lock, the mark may just be pruned sooner.
	}
	return made.Checkpoint, nil
}

// Segment returns the journal directory to record changes in, and makes a mark first if one is due. The caller holds
// the lock.
func (r *Recorder) Segment() (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.pending {
		last, err := r.store.lastID()
		if err != nil {
			return "", err
		}
		if newest, err := r.store.readRecord(last); err == nil && newest.Mark && newest.Reason != BeforeUndo {
			return r.store.segmentDir(last), nil
		}
	}
	made, err := r.mark()
	return r.store.segmentDir(made.ID), err
}

// Close allows the Recorder's mark to be pruned.
func (r *Recorder) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse.Release()
	r.inUse = nil
}
