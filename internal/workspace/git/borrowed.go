package git

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// A repository can borrow objects from others through its alternates file, as `git clone --reference` sets up. Those
// stores are never lent: an archive or an unguarded sandbox could have written the file, to name any repository of the
// user's. The sandbox gets a private store instead, with only what this repository's refs, logs and index lead to.

// extractDir returns the private store, or "" if the user's repository borrows nothing.
func (p *pair) extractDir() string {
	if !p.user.has(alternatesFile) {
		return ""
	}
	return filepath.Join(p.opts.StateDir, "git-borrowed-"+p.record.id(), "objects")
}

// supplyAtSeed is supply for all that the user's refs and their logs name.
func (p *pair) supplyAtSeed() error {
	var wanted []string
	if p.common.extractDir() != "" {
		refs, err := refsIn(p.user.folder, p.hashSize())
		if err != nil {
			return err
		}
		for name, value := range refs.values {
			log, _ := refs.log(name)
			wanted = append(wanted, refUpdate{name: name, new: value, log: log}.objects()...)
		}
	} else if p.linked() {
		return nil
	}
	return p.common.supply(wanted)
}

// extractBorrowed adds to the private store all that some objects lead to. Only we write that store, and always whole
// histories, so an object that is there needs no second look.
func (p *pair) extractBorrowed(wanted []string) error {
	dir := p.extractDir()
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir+"/pack", 0o700); err != nil {
		return err
	}
	// The tips that were carried last are where the new history ends.
	base, err := p.memory.refsBase(p.record)
	if err != nil {
		return err
	}
	tips := (&refStore{values: base, hashSize: p.hashSize()}).tips("")
	store := p.objects()
	users := store.dir
	store.dir = dir
	extracted, err := store.lookUp(slices.Concat(tips, wanted))
	if err != nil {
		return err
	}
	store.alternate = users
	found, err := store.lookUp(slices.DeleteFunc(slices.Concat(tips, wanted), func(hash string) bool { return extracted[hash].kind != "" }))
	if err != nil || len(found) == 0 {
		return err
	}
	_, err = store.run(revisions(sortedKeys(found), sortedKeys(extracted)), "pack-objects", "--revs", "-q", "--non-empty", "--missing=allow-any", "--delta-base-offset", dir+"/pack/pack")
	if err != nil {
		return fmt.Errorf("copying the objects that it borrows: %w", err)
	}
	return nil
}
