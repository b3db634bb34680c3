package fuse

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A guardLevel says how far the guest's access to a path is restricted. It also applies to everything below the path.
type guardLevel int

const (
	unguarded guardLevel = iota
	// protected means read-only. It is the level of a read-only share.
	protected
	// masked means hidden. It is used for paddock's own directories and the user's workspace, where a share contains
	// them.
	masked
)

// A rule is a node in the tree of a share's covers. Its path is either covered or leads to a cover. In both cases the
// name is pinned: the guest cannot create, remove or rename it, whether or not it exists at present.
type rule struct {
	level    guardLevel
	children map[string]*rule
}

// addCovers adds rules for the covers. Every cover other than a pin is a mask here.
func (sh *share) addCovers(covers []layout.Cover) error {
	var errs []error
	for _, cover := range covers {
		strength := unguarded
		if cover.Guard != layout.Pin {
			strength = masked
		}
		names := strings.Split(cover.Path, "/")
		if slices.ContainsFunc(names, func(name string) bool { return checkName(name) != nil }) {
			errs = append(errs, fmt.Errorf("%s cannot be covered", msg.Quote(cover.Path)))
			continue
		}
		current := sh.rules
		for _, name := range names {
			if current.children == nil {
				current.children = map[string]*rule{}
			}
			if current.children[name] == nil {
				current.children[name] = &rule{}
			}
			current = current.children[name]
		}
		current.level = max(current.level, strength)
		// The file is also remembered by its identity, but only if it has a birth time. Otherwise a new file that
		// reuses the inode number could be mistaken for it.
		if st, err := sh.stat(path.Split(cover.Path)); err == nil && st.born != 0 {
			sh.covered[st.identity] = max(sh.covered[st.identity], strength)
		}
	}
	return errors.Join(errs...)
}

// A guardState describes the guards that apply to one path.
type guardState struct {
	level guardLevel
	// rules are the rules for exactly this path. There can be several if the file system treats different spellings as
	// one name.
	rules []*rule
}

// rootGuards returns the guards on the root of the share.
func (sh *share) rootGuards() guardState { return guardState{sh.rules.level, []*rule{sh.rules}} }

// childGuards returns the guards on a name in the directory at the path dir, given those on the directory.
func (sh *share) childGuards(above guardState, dir, name string) guardState {
	below := guardState{level: above.level}
	for _, r := range above.rules {
		for covered, child := range r.children {
			if name == covered || (mayBeSameName(name, covered) && sh.isSameName(dir, name, covered)) {
				below.level = max(below.level, child.level)
				below.rules = append(below.rules, child)
			}
		}
	}
	return below
}

// mayBeSameName returns false only if every file system treats a and b as different names. Some file systems ignore
// case, some normalize or ignore certain characters, and some have short names, alternate streams or trailing padding.
func mayBeSameName(a, b string) bool {
	return strings.EqualFold(a, b) || !isPlain(a) || !isPlain(b)
}

// isPlain reports whether a name has none of the characters that some file system treats specially, apart from letter
// case.
func isPlain(name string) bool {
	odd := func(r rune) bool { return r < ' ' || r >= '~' || r == ':' || r == '\\' }
	return !strings.ContainsFunc(name, odd) && !strings.HasSuffix(name, ".") && !strings.HasSuffix(name, " ")
}

// isSameName reports whether name and covered are the same entry of dir. It asks the file system, because only the
// file system knows its own rules. If in doubt, it returns true.
func (sh *share) isSameName(dir, name, covered string) bool {
	// covered is checked before and after name, to detect that it was replaced in between.
	var found [3]identity
	for i, spelling := range []string{covered, name, covered} {
		st, err := sh.stat(dir, spelling)
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EILSEQ) {
			return true
		}
		found[i] = st.identity
	}
	if found == [3]identity{} {
		return strings.EqualFold(name, covered)
	}
	sameFile, replacedMeanwhile := found[0] == found[1], found[0] != found[2]
	return sameFile || replacedMeanwhile
}

// checkNameChange returns an error if the guest may not create, remove or rename the path.
func (guards guardState) checkNameChange() error {
	if guards.level > unguarded {
		return unix.EROFS
	}
	if len(guards.rules) > 0 {
		return unix.EBUSY
	}
	return nil
}
