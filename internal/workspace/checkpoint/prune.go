package checkpoint

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Remove deletes a checkpoint, and any content that no other checkpoint needs.
func (s *Store) Remove(ctx context.Context, target Checkpoint) error {
	unlock, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := os.Remove(s.recordPath(target.ID)); err != nil {
		return err
	}
	if target.Mark {
		return s.collectSegments()
	}
	return s.collectGarbage()
}

// prune removes the oldest unnamed snapshots if there are too many. It then collects garbage if it removed any, or if
// collect is set.
func (s *Store) prune(all []record, collect bool) error {
	unnamed := map[string][]int{}
	for _, r := range all {
		if r.Name == "" && !r.Mark {
			unnamed[r.Reason] = append(unnamed[r.Reason], r.ID)
		}
	}
	for _, ids := range unnamed {
		if len(ids) <= pruneAt {
			continue
		}
		collect = true
		for _, id := range ids[:len(ids)-pruneTo] {
			if err := os.Remove(s.recordPath(id)); err != nil {
				return err
			}
		}
	}
	if !collect {
		return nil
	}
	return s.collectGarbage()
}

// collectGarbage removes the content that no record refers to.
func (s *Store) collectGarbage() error {
	all, err := s.readRecords()
	if err != nil {
		return err
	}
	live, read := map[digest]bool{}, map[string]bool{}
	for _, rec := range all {
		for _, name := range rec.Lists {
			if read[name] {
				continue
			}
			entries, sum, err := s.readList(nil, name)
			if err != nil {
				return damagedError(rec.ID, err)
			}
			read[name], live[sum] = true, true
			for _, e := range entries {
				live[e.sum] = true
			}
		}
	}
	// Sync first. Otherwise a power failure could bring back the old cache or a removed record, which would refer to deleted content.
	liveCache := slices.DeleteFunc(s.loadCache(), func(e entry) bool { return !live[e.sum] })
	if saveErr := s.saveCache(liveCache); saveErr == nil {
		err = syncPath(s.dir + cacheFile)
	} else {
		// The disk may be full. Collecting garbage is how the user frees space, so drop the cache and continue.
		err = os.Remove(s.dir + cacheFile)
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	if err = errors.Join(err, syncPath(s.dir), syncPath(s.dir+"/records")); err != nil {
		return err
	}
	files, err := fs.Glob(os.DirFS(s.dir+"/content"), "*/*")
	for _, file := range files {
		if raw, _ := hex.DecodeString(filepath.Dir(file) + filepath.Base(file)); len(raw) == sha256.Size && !live[digest(raw)] {
			err = errors.Join(err, os.Remove(s.dir+"/content/"+file))
		}
	}
	return err
}
