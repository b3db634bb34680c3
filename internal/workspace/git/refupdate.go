package git

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

// A refUpdate changes a ref from old to new, and appends lines to its reflog. A value of "" means that the ref does not
// exist. If old equals new, only the reflog changes.
type refUpdate struct {
	name, old, new string
	log            []string
}

// apply makes the updates whose refs still have their old value, and returns the names of the refs that it updated.
// objects is used to peel annotated tags, which a reftable must record.
func (r *refStore) apply(updates []refUpdate, objects *objectStore) (map[string]bool, error) {
	done := map[string]bool{}
	if len(updates) == 0 {
		return done, nil
	}
	var err error
	if r.stack != nil {
		err = r.applyToStack(updates, objects, done)
	} else {
		err = r.applyToFiles(updates, done)
	}
	for _, u := range updates {
		if done[u.name] && u.new == "" {
			delete(r.values, u.name)
		} else if done[u.name] {
			r.values[u.name] = u.new
		}
	}
	return done, err
}

// applyToFiles applies updates to loose and packed refs, and marks the successful ones in done.
func (r *refStore) applyToFiles(updates []refUpdate, done map[string]bool) error {
	// Deletions go first, since a new ref may need a deleted ref's name for a directory.
	var errs []error
	deletions := slices.DeleteFunc(slices.Clone(updates), func(u refUpdate) bool { return u.new != "" })
	const maxLocks = 128 // Each lock holds a file descriptor.
	for batch := range slices.Chunk(deletions, maxLocks) {
		errs = append(errs, r.deleteFiles(batch, done))
	}
	var others, heads []refUpdate
	for _, u := range updates {
		switch {
		case u.new == "":
		case u.name == "HEAD":
			heads = append(heads, u)
		default:
			others = append(others, u)
		}
	}
	// HEAD goes last, so that it never points to a branch that does not exist yet.
	for _, u := range append(others, heads...) {
		err := r.writeFile(u)
		done[u.name] = err == nil
		errs = append(errs, err)
	}
	return pickError(errs...)
}

// writeFile applies one update to a loose ref and its reflog.
func (r *refStore) writeFile(update refUpdate) error {
	// The ref is checked before it is locked too. Creating a lock file for nothing would wake the file watchers, and
	// trigger the next retry immediately.
	r.dir.removeEmptyTree(update.name)
	if r.current(update.name) != update.old || r.dir.hasDir(update.name) {
		return errorAt(update.name, errBusy)
	}
	lock, err := r.dir.lock(update.name, refTip(update.name, update.new)+"\n")
	if err != nil {
		return err
	}
	defer lock.release()
	if r.current(update.name) != update.old {
		return errorAt(update.name, errBusy)
	}
	r.dir.removeEmptyTree("logs/" + update.name)
	if update.name == stashRef {
		err = r.dir.write("logs/"+stashRef, joinLines(stashLog(update.new)))
	} else if len(update.log) > 0 {
		_ = r.dir.appendTo("logs/"+update.name, joinLines(update.log)) // A reflog that cannot be written must not block its ref.
	}
	if err != nil || update.new == update.old {
		return err
	}
	return lock.commit()
}

// deleteFiles deletes refs from both packed-refs and the loose files, along with their reflogs.
func (r *refStore) deleteFiles(updates []refUpdate, done map[string]bool) error {
	var errs []error
	locked := map[string]bool{}
	for _, update := range updates {
		lock, err := r.dir.lock(update.name, "")
		if err == nil {
			defer r.removeParents(update.name)
			defer lock.release()
			if r.current(update.name) != update.old {
				err = errorAt(update.name, errBusy)
			}
		}
		locked[update.name] = err == nil
		errs = append(errs, err)
	}
	// The lock on packed-refs is held to the end. Otherwise git could pack a loose ref that is about to be deleted.
	lock, err := r.dir.lock("packed-refs", "")
	if err != nil {
		return err
	}
	defer lock.release()
	before, err := r.dir.readText("packed-refs", maxPackedRefs)
	if err != nil {
		return err
	}
	if after := WithoutPackedRefs(before, locked); after != before {
		if err := r.dir.createAtomic("packed-refs", 0o666, writeText(after)); err != nil {
			return err
		}
	}
	for name, ok := range locked {
		if ok {
			err := r.dir.remove(name)
			done[name] = err == nil
			errs = append(errs, err, r.dir.remove("logs/"+name))
		}
	}
	return pickError(errs...)
}

// writeText returns a function for createAtomic that writes content.
func writeText(content string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}
}

// removeParents removes the directories that deleting a ref left empty. It keeps those directly below refs/, such as
// refs/heads.
func (r *refStore) removeParents(name string) {
	for dir := path.Dir(name); strings.Count(dir, "/") > 1; dir = path.Dir(dir) {
		r.dir.removeIfEmpty(dir)
		r.dir.removeIfEmpty("logs/" + dir)
	}
}

// applyToStack applies updates to a reftable by adding one table, and marks the successful ones in done.
func (r *refStore) applyToStack(updates []refUpdate, objects *objectStore, done map[string]bool) error {
	var queries []string
	for _, u := range updates {
		if isHexHash(u.new, r.hashSize) {
			queries = append(queries, u.new+"^{}")
		}
	}
	peeled, err := objects.lookUp(queries)
	if err != nil {
		return err
	}
	const list = "reftable/" + reftable.ListName
	lock, err := r.dir.lock(list, "")
	if err != nil {
		return err
	}
	defer lock.release()
	if err := r.readStack(); err != nil {
		return err
	}
	var changes []reftable.Update
	var stale error
	for _, update := range updates {
		if r.current(update.name) != update.old {
			stale = errorAt(update.name, errBusy)
			continue
		}
		change := reftable.Update{Name: update.name, Value: refTip(update.name, update.new), Delete: update.new == "", Log: update.log}
		if target := peeled[update.new+"^{}"].hash; target != update.new {
			change.Peeled = target
		}
		if update.name == stashRef {
			change.Log, change.ReplaceLog = stashLog(update.new), true
		}
		changes = append(changes, change)
	}
	if len(changes) == 0 {
		return stale
	}
	addition, err := r.stack.Append(changes)
	if err != nil {
		return err
	}
	if err := r.dir.createAtomic("reftable/"+addition.Name, 0o666, writeText(string(addition.Table))); err != nil {
		return err
	}
	if _, err := lock.file.Write(addition.List); err != nil {
		return err
	}
	if err := lock.commit(); err != nil {
		return err
	}
	for _, change := range changes {
		done[change.Name] = true
	}
	for _, name := range addition.Obsolete {
		_ = r.dir.remove("reftable/" + name) // Git also removes tables that are no longer listed.
	}
	return stale
}
