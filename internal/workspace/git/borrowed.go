package git

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A repository can borrow objects from others through its alternates file, as `git clone --reference` sets up. Those
// stores are never lent: an archive or an unguarded sandbox could have written the file, to name any repository of the
// user's. The sandbox gets a private store instead, with only what this repository's refs, logs and index lead to.
// A store that the user has shared, as a ticket does its repository's, is simply named.

// sharedStores returns the stores that the repository borrows from and the sandbox sees anyway, and whether it has others.
func (p *pair) sharedStores() (shared []string, others bool) {
	content, _ := p.user.text(alternatesFile, maxConfigSize) // The user's own git reports a file that cannot be read.
	dirs := sortedKeys(p.memory.workspace.tables[tableShared])
	for _, store := range parseAlternates(p.path+"/objects", content) {
		if slices.ContainsFunc(dirs, func(dir string) bool { return host.Within(dir, store) }) {
			shared = append(shared, store)
		} else {
			others = true
		}
	}
	return shared, others
}

// nameSharedStores keeps the copy's alternates in step with sharedStores, and reports whether a store has gone from those.
func (p *pair) nameSharedStores() (lost bool, err error) {
	shared, _ := p.sharedStores()
	before, now := p.record.get(tableFacts, "shared"), joinLines(shared)
	if before == now {
		return false, nil
	}
	err = p.copy.edit(alternatesFile, func(content string) string { return mergeLines(before, content, now) })
	if err == nil {
		p.record.set(tableFacts, "shared", now)
	}
	return mergeLines(now, before, "") != "", err
}

// followShares extracts what the sandbox can no longer read in a shared store.
func (p *pair) followShares() error {
	lost, err := p.nameSharedStores()
	if err != nil || !lost {
		return err
	}
	return p.supplyAll()
}

// extractDir returns the private store, or "" if the sandbox needs none.
func (p *pair) extractDir() string {
	if _, others := p.sharedStores(); !others {
		return ""
	}
	return filepath.Join(p.opts.StateDir, "git-borrowed-"+p.record.id(), "objects")
}

// supplyAll is supply for all that the user's refs and their logs name.
func (p *pair) supplyAll() error {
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
