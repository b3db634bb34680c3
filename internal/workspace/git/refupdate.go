package git

import (
	"errors"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

// A refUpdate changes a ref from one value to another, and adds lines to its log. With equal values it only adds those.
type refUpdate struct {
	name, old, new string
	log            []string
}

// apply makes the updates whose refs still have the old value, and returns the names of those that it made.
// objects tells where an annotated tag leads, which a reftable must record.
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

func (r *refStore) applyToFiles(updates []refUpdate, done map[string]bool) error {
	// Deletions go first, since a new ref may need the name of an old one for a directory.
	var errs []error
	deletions := slices.DeleteFunc(slices.Clone(updates), func(u refUpdate) bool { return u.new != "" })
	for batch := range slices.Chunk(deletions, 128) { // Each lock holds a descriptor.
		errs = append(errs, r.deleteFiles(batch, done))
	}
	// HEAD goes last, so that it never names a branch that is yet to come.
	for _, head := range []bool{false, true} {
		for _, u := range updates {
			if u.new != "" && head == (u.name == "HEAD") {
				err := r.writeFile(u)
				done[u.name] = err == nil
				errs = append(errs, err)
			}
		}
	}
	return firstError(errs...)
}

// firstError picks one error to report, and prefers one that calls for another try.
func firstError(errs ...error) error {
	var first error
	for _, err := range errs {
		if errors.Is(err, errBusy) {
			return err
		} else if first == nil {
			first = err
		}
	}
	return first
}

func (r *refStore) writeFile(u refUpdate) error {
	// A lock that is taken in vain would wake the watchers, and so bring on the next try at once.
	r.dir.removeEmptyTree(u.name)
	if r.current(u.name) != u.old || r.dir.hasDir(u.name) {
		return r.dir.wrap(u.name, errBusy)
	}
	l, err := r.dir.lock(u.name, refTip(u.name, u.new)+"\n")
	if err != nil {
		return err
	}
	defer l.release()
	if r.current(u.name) != u.old {
		return r.dir.wrap(u.name, errBusy)
	}
	r.dir.removeEmptyTree("logs/" + u.name)
	if u.name == stashRef {
		err = r.dir.write("logs/"+stashRef, joinLines(stashLog(u.new)))
	} else if len(u.log) > 0 {
		_ = r.dir.appendTo("logs/"+u.name, joinLines(u.log)) // A log that cannot be written must not hold its ref back.
	}
	if err != nil || u.new == u.old {
		return err
	}
	return l.commit(false)
}

func (r *refStore) deleteFiles(updates []refUpdate, done map[string]bool) error {
	var errs []error
	locked := map[string]bool{}
	for _, u := range updates {
		l, err := r.dir.lock(u.name, "")
		if err == nil {
			defer r.removeParents(u.name)
			defer l.release()
			if r.current(u.name) != u.old {
				err = r.dir.wrap(u.name, errBusy)
			}
		}
		locked[u.name] = err == nil
		errs = append(errs, err)
	}
	// The lock on packed-refs is held to the end, or git could pack a loose file that is about to go.
	l, err := r.dir.lock("packed-refs", "")
	if err != nil {
		return err
	}
	defer l.release()
	before, err := r.dir.text("packed-refs", maxPackedRefs)
	if err != nil {
		return err
	}
	if after := WithoutPackedRefs(before, locked); after != before {
		if err := r.dir.create("packed-refs", 0o666, writeText(after)); err != nil {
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
	return firstError(errs...)
}

func writeText(content string) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.WriteString(w, content)
		return err
	}
}

// removeParents removes the directories that a deletion has left empty, but for the likes of refs/heads.
func (r *refStore) removeParents(name string) {
	for dir := path.Dir(name); strings.Count(dir, "/") > 1; dir = path.Dir(dir) {
		r.dir.removeEmpty(dir)
		r.dir.removeEmpty("logs/" + dir)
	}
}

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
	l, err := r.dir.lock(list, "")
	if err != nil {
		return err
	}
	defer l.release()
	if err := r.readStack(); err != nil {
		return err
	}
	var changes []reftable.Update
	var stale error
	for _, u := range updates {
		if r.current(u.name) != u.old {
			stale = r.dir.wrap(u.name, errBusy)
			continue
		}
		change := reftable.Update{Name: u.name, Value: refTip(u.name, u.new), Delete: u.new == "", Log: u.log}
		if target := peeled[u.new+"^{}"].hash; target != u.new {
			change.Peeled = target
		}
		if u.name == stashRef {
			change.Log, change.ReplaceLog = stashLog(u.new), true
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
	if err := r.dir.create("reftable/"+addition.Name, 0o666, writeText(string(addition.Table))); err != nil {
		return err
	}
	if _, err := l.file.Write(addition.List); err != nil {
		return err
	}
	if err := l.commit(false); err != nil {
		return err
	}
	for _, change := range changes {
		done[change.Name] = true
	}
	for _, name := range addition.Obsolete {
		_ = r.dir.remove("reftable/" + name) // Git clears away tables that no list names.
	}
	return stale
}
