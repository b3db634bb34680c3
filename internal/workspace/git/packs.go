package git

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A packKind says whether a pack came from the promisor remote of a partial clone.
type packKind int

const (
	ordinaryPack packKind = iota
	promisorPack          // The objects in such a pack may refer to objects that are missing.
)

// landPacks lands each of the sandbox's packs that has not been handled before.
func (p *gitDirPair) landPacks() error {
	names, err := p.copy.list("objects/pack")
	if err != nil {
		return err
	}
	for name := range p.record.tables[tablePacks] {
		if _, there := slices.BinarySearch(names, name); !there {
			p.record.set(tablePacks, name, "")
		}
	}
	for _, name := range names {
		stem, isPack := strings.CutSuffix("objects/pack/"+name, ".pack")
		// Git writes the index last, so a pack without one is incomplete.
		if !isPack || name[0] == '.' || p.record.get(tablePacks, name) != "" || !p.copy.has(stem+".idx") {
			continue
		}
		if !p.user.has(stem + ".idx") {
			err := p.landPack(stem)
			if p.ctx.Err() != nil {
				return p.ctx.Err()
			}
			if err != nil {
				p.notify("%s/%s.pack did not land: %v", p.displayPath(), stem, err)
			}
		}
		p.record.set(tablePacks, name, "seen")
	}
	return nil
}

// landPack lands one pack, given its path without the extension. The sandbox's pack index is not trusted, so git builds
// a new one.
func (p *gitDirPair) landPack(stem string) error {
	file, _, err := p.copy.open(stem+".pack", unix.O_RDONLY, 0)
	if isAbsent(err) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	kind := ordinaryPack
	if p.userObjects().isPartial && p.copy.has(stem+".promisor") {
		kind = promisorPack
	}
	return p.receivePack(nil, kind, func(incoming *objectStore) error {
		if _, err := incoming.withoutPromisor().run(io.LimitReader(file, maxPackSize), "index-pack", "--stdin"); err != nil {
			return err
		}
		return p.checkPack(incoming)
	})
}

// checkPack fails if a temporary store holds a malformed object that the user does not have already.
func (p *gitDirPair) checkPack(incoming *objectStore) error {
	if err := p.user.remove(relativeTo(p.path, incoming.dir) + "/info/alternates"); err != nil {
		return err
	}
	faults, err := incoming.fsck(fsckAllowLegacy)
	if err != nil {
		return err
	}
	known, err := p.userObjects().lookUp(sortedKeys(faults))
	for _, hash := range sortedKeys(faults) {
		if known[hash].kind == "" {
			return fmt.Errorf("its object %s is malformed: %.200s", hash, faults[hash])
		}
	}
	return err
}

// landBorrowed packs and lands the objects that the copy borrows from another repository of the user's. This happens
// when the sandbox makes a local clone of a repository whose store is mounted.
func (p *gitDirPair) landBorrowed(wanted, known []string) error {
	stores := p.borrowedStores()
	if len(stores) == 0 {
		return nil
	}
	err := p.receivePack(stores, ordinaryPack, func(incoming *objectStore) error {
		found, err := incoming.lookUp(wanted)
		if err != nil {
			return err
		}
		valid := sortedKeys(incoming.connected(sortedKeys(found), known))
		if len(valid) > 0 {
			_, err = incoming.run(revisions(valid, known), "pack-objects", "--revs", "-q", "--non-empty", "--delta-base-offset", incoming.dir+"/pack/pack")
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("copying the objects that it borrows: %w", err)
	}
	return nil
}

// receivePack creates a temporary store, calls write to put a pack in it, and then moves the pack to the user's store.
// The temporary store has the user's store and others as alternates.
func (p *gitDirPair) receivePack(others []string, kind packKind, write func(incoming *objectStore) error) (err error) {
	temporary := incomingDir()
	defer func() { err = errors.Join(err, p.user.removeAll(temporary)) }()
	alternates := joinLines(append([]string{".."}, others...))
	if err := pickError(p.user.mkdir(temporary+"/pack"), p.user.write(temporary+"/info/alternates", alternates)); err != nil {
		return err
	}
	incoming := p.userObjects()
	incoming.dir = p.path + "/" + temporary
	if err := write(incoming); err != nil {
		return err
	}
	names, err := p.user.list(temporary + "/pack")
	for _, name := range names {
		stem, isIndex := strings.CutSuffix("/pack/"+name, ".idx")
		if !isIndex || p.user.has("objects"+stem+".idx") {
			continue
		}
		if kind == promisorPack {
			err = p.user.write("objects"+stem+".promisor", "")
		}
		for _, extension := range []string{".pack", ".idx"} {
			if err == nil {
				err = p.user.rename(temporary+stem+extension, p.user.dirHandle, "objects"+stem+extension)
			}
		}
	}
	return err
}
