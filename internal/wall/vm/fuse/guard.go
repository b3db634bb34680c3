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

// A level is how much is kept from the guest. It holds for all that lies below.
type level int

const (
	unguarded level = iota
	// protected is the level of a read-only share.
	protected
	// masked is for paddock's own directories and the user's side of the workspace, where a share holds them.
	masked
)

// A rule is for one path that is covered, or that leads to a cover. Either way its name is pinned,
// whether or not there is a file by that name at present.
type rule struct {
	level    level
	children map[string]*rule
}

func (sh *share) cover(covers []layout.Cover) error {
	var errs []error
	for _, c := range covers {
		strength := unguarded
		if c.Guard != layout.Pin {
			strength = masked
		}
		names := strings.Split(c.Path, "/")
		if slices.ContainsFunc(names, func(name string) bool { return checkName(name) != nil }) {
			errs = append(errs, fmt.Errorf("%s cannot be covered", msg.Quote(c.Path)))
			continue
		}
		r := sh.rules
		for _, name := range names {
			if r.children == nil {
				r.children = map[string]*rule{}
			}
			if r.children[name] == nil {
				r.children[name] = &rule{}
			}
			r = r.children[name]
		}
		r.level = max(r.level, strength)
		// Without a time of birth, a new file could be taken for this one.
		if st, err := sh.stat(path.Split(c.Path)); err == nil && st.born != 0 {
			sh.covered[st.identity] = max(sh.covered[st.identity], strength)
		}
	}
	return errors.Join(errs...)
}

// A verdict is what the guards say of one path.
type verdict struct {
	level level
	// rules are those for this very path. There can be several, spelled differently.
	rules []*rule
}

func (sh *share) top() verdict { return verdict{sh.rules.level, []*rule{sh.rules}} }

// judge returns the verdict on a name in dir, on which it is v.
func (sh *share) judge(v verdict, dir, name string) verdict {
	below := verdict{level: v.level}
	for _, r := range v.rules {
		for covered, child := range r.children {
			if name == covered || mayBeOneName(name, covered) && sh.isOneName(dir, name, covered) {
				below.level, below.rules = max(below.level, child.level), append(below.rules, child)
			}
		}
	}
	return below
}

// mayBeOneName is false only for names that every file system tells apart. Some ignore case,
// some the form of a character or the whole of it, and some have short names, streams or padding.
func mayBeOneName(a, b string) bool {
	return strings.EqualFold(a, b) || !isPlain(a) || !isPlain(b)
}

func isPlain(name string) bool {
	odd := func(r rune) bool { return r < ' ' || r >= '~' || r == ':' || r == '\\' }
	return !strings.ContainsFunc(name, odd) && !strings.HasSuffix(name, ".") && !strings.HasSuffix(name, " ")
}

// isOneName asks the file system, which alone knows its own rules. In doubt the answer is yes.
func (sh *share) isOneName(dir, name, covered string) bool {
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
	return found[0] == found[1] || found[0] != found[2]
}

// mayChangeName is the error for making, removing or renaming the path.
func (v verdict) mayChangeName() error {
	if v.level > unguarded {
		return unix.EROFS
	} else if len(v.rules) > 0 {
		return unix.EBUSY
	}
	return nil
}
