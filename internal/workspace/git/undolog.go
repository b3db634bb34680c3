package git

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	undoLogFile = "git-log"
	// keptPrefix starts the name of a removed git directory that lies beside the undo log.
	keptPrefix = "git-removed-"
	// keptMark goes before such a name in the log, where no path can be taken for it. A segment may be moved.
	keptMark = "\x00"
)

// A changeKind says what the name and the values of a change are. The words are stored.
type changeKind string

const (
	changeRef     changeKind = "ref"     // as in refStore.values
	changeEntry   changeKind = "entry"   // a path in the index, and formatStages
	changeFile    changeKind = "file"    // a small file, and fileValue; a .git file has the workspace for its dir
	changeSetting changeKind = "setting" // a config file, a space and a key, and groupSettings
	changePlace   changeKind = "place"   // no dir or name, and the paths of a git directory, the first "" if it is new
)

// A change is one thing that has landed in the git directory dir.
type change struct {
	kind                changeKind
	dir, name, old, new string
}

func (c change) inverse() change {
	c.old, c.new = c.new, c.old
	return c
}

// withPaths returns the change with each path of a git directory converted.
func (c change) withPaths(convert func(string) string) change {
	paths := []*string{&c.dir}
	if c.kind == changePlace {
		paths = []*string{&c.old, &c.new}
	}
	for _, p := range paths {
		if *p != "" && !strings.HasPrefix(*p, keptMark) {
			*p = convert(*p)
		}
	}
	return c
}

// An undoLog records changes before they land. Its paths are relative, so that the workspace can be moved.
type undoLog struct {
	root    string
	segment func() (string, error)
	dir     string
	// err is the first failure to write. Nothing lands after it.
	err error
	// added, if not nil, is told of each change.
	added func(change)
}

func (l *undoLog) open() error {
	if l.dir == "" && l.err == nil {
		if l.dir, l.err = l.segment(); l.err == nil {
			l.err = os.MkdirAll(l.dir, 0o700)
		}
	}
	return l.err
}

func (l *undoLog) add(changes ...change) error {
	if len(changes) == 0 {
		return nil
	}
	if err := l.open(); err != nil {
		return err
	}
	var rows []byte
	for _, c := range changes {
		if l.added != nil {
			l.added(c)
		}
		c = c.withPaths(func(real string) string { return relativeTo(l.root, real) })
		rows = appendRow(rows, string(c.kind), c.dir, c.name, c.old, c.new)
	}
	if err := appendOwn(filepath.Join(l.dir, undoLogFile), rows); err != nil {
		l.err = stateError(err, l.dir)
	}
	return l.err
}

// cancel records that some changes did not land after all.
func (l *undoLog) cancel(changes ...change) error {
	var inverses []change
	for _, c := range slices.Backward(changes) {
		inverses = append(inverses, c.inverse())
	}
	return l.add(inverses...)
}

// around records changes, and then calls land, which makes all of them or none.
func (l *undoLog) around(changes []change, land func() error) error {
	if err := l.add(changes...); err != nil {
		return err
	}
	if err := land(); err != nil {
		return firstError(err, l.cancel(changes...))
	}
	return nil
}

// keep moves the git directory at real, which is name in top, beside the log, and returns its new path.
func (l *undoLog) keep(top *folder, name, real string) (string, error) {
	if err := l.open(); err != nil {
		return "", err
	}
	segment, err := openResolved(l.dir)
	if err != nil {
		return "", err
	}
	defer segment.close()
	kept := keptPrefix + rand.Text()
	err = l.around([]change{{kind: changePlace, old: real, new: keptMark + kept}}, func() error { return top.moveTree(name, segment, kept) })
	return filepath.Join(segment.path, kept), err
}

// openResolved opens a directory of paddock's own, whose path may hold links.
func openResolved(dir string) (*folder, error) {
	real, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return nil, err
	}
	return openFolder(real)
}
