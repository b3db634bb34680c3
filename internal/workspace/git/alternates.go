package git

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A repository can borrow objects from alternate object databases, as `git clone --reference` sets up. Those stores are
// never mounted in the sandbox: an unpacked archive or an unguarded sandbox could have written the alternates file to
// name any repository of the user's. Instead the sandbox gets a private store that has only the objects reachable from
// this repository's refs, reflogs and index.
//
// The exception is a store that the user has shared with the sandbox, as a ticket shares its repository's. The sandbox
// can read that store already, so it is simply listed in the copy's alternates file.

// sharedStores returns the repository's alternates that are shared with the sandbox, and reports whether it has others.
func (p *gitDirPair) sharedStores() (shared []string, others bool) {
	content, _ := p.user.readText(alternatesFile, maxConfigSize) // The user's own git reports a file that cannot be read.
	dirs := sortedKeys(p.state.workspace.tables[tableShared])
	for _, store := range parseAlternates(p.path+"/objects", content) {
		if slices.ContainsFunc(dirs, func(dir string) bool { return host.Within(dir, store) }) {
			shared = append(shared, store)
		} else {
			others = true
		}
	}
	return shared, others
}

// updateSharedAlternates writes the result of sharedStores to the copy's alternates file. It reports whether a store
// that was listed before is no longer shared.
func (p *gitDirPair) updateSharedAlternates() (lost bool, err error) {
	shared, _ := p.sharedStores()
	before, now := p.record.get(tableFacts, factSharedAlternates), joinLines(shared)
	if before == now {
		return false, nil
	}
	err = p.copy.edit(alternatesFile, func(content string) string { return mergeLines(before, content, now) })
	if err == nil {
		p.record.set(tableFacts, factSharedAlternates, now)
	}
	noLongerShared := mergeLines(now, before, "")
	return noLongerShared != "", err
}

// syncSharedStores updates the copy's alternates, and copies the objects of any store that is no longer shared.
func (p *gitDirPair) syncSharedStores() error {
	lost, err := p.updateSharedAlternates()
	if err != nil || !lost {
		return err
	}
	return p.provideAllObjects()
}

// borrowedStoreDir returns the path of the private store for borrowed objects, or "" if the sandbox needs none.
func (p *gitDirPair) borrowedStoreDir() string {
	if _, others := p.sharedStores(); !others {
		return ""
	}
	return filepath.Join(p.opts.StateDir, "git-borrowed-"+p.record.id(), "objects")
}

// provideAllObjects calls provideObjects for every object that the user's refs and reflogs name.
func (p *gitDirPair) provideAllObjects() error {
	var wanted []string
	if p.common.borrowedStoreDir() != "" {
		refs, err := readRefsIn(p.user.dirHandle, p.hashSize())
		if err != nil {
			return err
		}
		for name, value := range refs.values {
			log, _ := refs.reflog(name)
			wanted = append(wanted, refUpdate{name: name, new: value, log: log}.objects()...)
		}
	} else if p.isLinked() {
		return nil
	}
	return p.common.provideObjects(wanted)
}

// copyBorrowed adds everything that is reachable from wanted to the private store. Only paddock writes that store,
// and it always adds complete histories, so an object that is already there needs no further check.
func (p *gitDirPair) copyBorrowed(wanted []string) error {
	dir := p.borrowedStoreDir()
	if dir == "" {
		return nil
	}
	if err := os.MkdirAll(dir+"/pack", 0o700); err != nil {
		return err
	}
	// The history to add ends at the tips of the last sync.
	base, err := p.state.refsBase(p.record)
	if err != nil {
		return err
	}
	tips := (&refStore{values: base, hashSize: p.hashSize()}).tips("")
	store := p.userObjects()
	userStoreDir := store.dir
	store.dir = dir
	extracted, err := store.lookUp(slices.Concat(tips, wanted))
	if err != nil {
		return err
	}
	store.alternate = userStoreDir
	missing := slices.DeleteFunc(slices.Concat(tips, wanted), func(hash string) bool { return extracted[hash].kind != "" })
	found, err := store.lookUp(missing)
	if err != nil || len(found) == 0 {
		return err
	}
	_, err = store.run(revisions(sortedKeys(found), sortedKeys(extracted)),
		"pack-objects", "--revs", "-q", "--non-empty", "--missing=allow-any", "--delta-base-offset", dir+"/pack/pack")
	if err != nil {
		return fmt.Errorf("copying the objects that it borrows: %w", err)
	}
	return nil
}
