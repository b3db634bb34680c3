package checkpoint

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/journal"
)

// A mark is a checkpoint that copies nothing. It starts a segment of the journal, and what has changed since is what that
// segment and all later ones record.

const (
	journalDir = "journal"
	// markVersion is that of a mark's record, which an earlier release would take for a snapshot of nothing.
	markVersion = 2

	// Marks go, oldest first, once there are too many, they are too old, or what they keep is too large.
	maxMarks    = 100
	maxMarkAge  = 30 * 24 * time.Hour
	maxKeptSize = 4 << 30
	// pruneEvery is how many marks it takes before those rules are applied again, unless a mark has kept much.
	pruneEvery = 8
)

func (s *Store) segmentDir(id int) string { return filepath.Join(s.dir, journalDir, strconv.Itoa(id)) }

// numbersIn lists the numbers that name the files of a directory, in order.
func numbersIn(dir string) (numbers []int, _ error) {
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		if n, err := strconv.Atoi(strings.TrimSuffix(file.Name(), ".json")); err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, nil
}

// lastID returns the highest number that a record or a segment has.
func (s *Store) lastID() (int, error) {
	records, recordsErr := numbersIn(s.dir + "/records")
	segments, err := numbersIn(filepath.Join(s.dir, journalDir))
	return slices.Max(slices.Concat(records, segments, []int{0})), errors.Join(recordsErr, err)
}

// segmentsFrom lists the directories of a mark's segment and of all later ones.
func (s *Store) segmentsFrom(id int) (dirs []string, _ error) {
	ids, err := numbersIn(filepath.Join(s.dir, journalDir))
	for _, other := range ids {
		if other >= id {
			dirs = append(dirs, s.segmentDir(other))
		}
	}
	return dirs, err
}

// addMark stores r as the newest checkpoint. The caller holds the lock.
func (s *Store) addMark(r record) (record, error) {
	last, err := s.lastID()
	if err != nil {
		return r, err
	}
	r.Version, r.ID, r.Time, r.Mark = markVersion, last+1, time.Now().UTC(), true
	data, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	// Waiting for the disk would hold up the first change of every run. After a power cut an empty record counts as none.
	if err := errors.Join(os.MkdirAll(s.segmentDir(r.ID), 0o700), safefs.WriteCache(s.recordPath(r.ID), data)); err != nil {
		return r, unwritable(err)
	}
	if size, _ := journal.Size(s.segmentDir(last)); r.Reason != BeforeUndo && (r.ID%pruneEvery == 0 || size > maxKeptSize/64) {
		_ = s.pruneMarks() // a later mark tries again
	}
	return r, nil
}

// pruneMarks spares the newest run that changed anything, every run that is under way, and all that came after those.
func (s *Store) pruneMarks() error {
	all, err := s.records()
	if err != nil {
		return err
	}
	marks := slices.DeleteFunc(all, func(r record) bool { return !r.Mark })
	sizes, spared := make([]int64, len(marks)), max(len(marks)-1, 0)
	var total int64
	for i, r := range marks {
		size, used := journal.Size(s.segmentDir(r.ID))
		sizes[i], total = size, total+size
		if used && r.Reason != BeforeUndo {
			spared = i
		}
	}
	// Large versions go first, so that one run with a few of them does not cost all the runs before it.
	for i := 0; i < spared && total > maxKeptSize; i++ {
		if sizes[i] >= journal.LargeVersion && !s.isInUse(marks[i].ID) {
			freed := journal.Shrink(s.segmentDir(marks[i].ID))
			sizes[i], total = sizes[i]-freed, total-freed
		}
	}
	for _, size := range sizes[spared:] {
		total -= size
	}
	for i, r := range marks[:spared] {
		due := len(marks)-i > maxMarks || time.Since(r.Time) > maxMarkAge || total > maxKeptSize
		if !due || s.isInUse(r.ID) {
			break
		} else if err := os.Remove(s.recordPath(r.ID)); err != nil {
			return err
		}
		total -= sizes[i]
	}
	return s.collectSegments()
}

func (s *Store) isInUse(id int) bool {
	lock, err := safefs.LockPath(s.segmentDir(id), safefs.Exclusive|safefs.NoWait)
	lock.Release()
	return errors.Is(err, safefs.ErrLocked)
}

// collectSegments removes those that are older than every mark.
func (s *Store) collectSegments() error {
	all, err := s.records()
	if err != nil {
		return err
	}
	ids, err := numbersIn(filepath.Join(s.dir, journalDir))
	if len(ids) == 0 {
		return err
	}
	dir, err := safefs.OpenDir(filepath.Join(s.dir, journalDir))
	if err != nil {
		return err
	}
	defer dir.Close()
	first := slices.IndexFunc(all, func(r record) bool { return r.Mark })
	for _, id := range ids {
		if first < 0 || id < all[first].ID {
			err = errors.Join(err, dir.RemoveAll(strconv.Itoa(id)))
		}
	}
	return err
}

// A Recorder decides which checkpoint takes a gate's changes. It is that gate's History.
type Recorder struct {
	store *Store

	mu sync.Mutex
	// reason is that of the next mark. pending says that the next change makes one.
	reason  string
	pending bool
	// commands counts those that are running. They share a mark, so that one command does not cut another's changes in two.
	commands int
	// inUse keeps the mark of those commands from being pruned.
	inUse *safefs.Lock
}

// Recorder returns one that adds to the newest mark, or makes one with that reason if the newest checkpoint is no run's mark.
func (s *Store) Recorder(reason string) *Recorder { return &Recorder{store: s, reason: reason} }

// Dir is where the sandboxes of the workspace keep what they share.
func (r *Recorder) Dir() string { return r.store.dir }

// Lock waits until no other process changes the workspace or its checkpoints.
func (r *Recorder) Lock() (unlock func(), err error) { return r.store.lock(context.Background()) }

// Begin says that a command starts, whose first change makes a mark with that reason. With "" its changes join the newest mark.
// The caller must call end once all of those have landed.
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
		if r.commands--; r.commands == 0 {
			r.inUse.Release()
			r.inUse = nil
		}
	})
}

// Mark makes one at once.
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

func (r *Recorder) mark() (Checkpoint, error) {
	made, err := r.store.addMark(record{Checkpoint: Checkpoint{Reason: r.reason}})
	if err != nil {
		return Checkpoint{}, err
	}
	r.pending = false
	if r.inUse == nil {
		r.inUse, _ = safefs.LockPath(r.store.segmentDir(made.ID), safefs.Shared) // without it the mark may only be pruned sooner
	}
	return made.Checkpoint, nil
}

// Segment returns the directory that takes changes now. The caller holds the lock.
func (r *Recorder) Segment() (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.pending {
		last, err := r.store.lastID()
		if err != nil {
			return "", err
		}
		if newest, err := r.store.record(last); err == nil && newest.Mark && newest.Reason != BeforeUndo {
			return r.store.segmentDir(last), nil
		}
	}
	made, err := r.mark()
	return r.store.segmentDir(made.ID), err
}

// Close lets go of the mark.
func (r *Recorder) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inUse.Release()
	r.inUse = nil
}
