package checkpoint

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// Changes is what differs from a checkpoint. All its text is hostile.
type Changes struct {
	// Files is in order of path. It has directories too, and the config and hooks of git directories.
	Files []File
	// Bulk sums up the dependency and build directories. A snapshot holds none.
	Bulk []*Bulk
	Refs []Ref
	// GitState lists the other files that differ in git directories, such as the index and the reflogs.
	GitState []string
	// Objects counts the files of git's objects that are damaged or gone, as they also are after a repack.
	Objects int
}

// Empty reports whether an undo would do nothing.
func (c Changes) Empty() bool {
	return len(c.Bulk)+len(c.Refs)+len(c.GitState)+c.Objects == 0 && !slices.ContainsFunc(c.Files, func(f File) bool { return f.Stays == "" })
}

// A File is a path that differs. Path is from the workspace's top, or absolute in a git directory outside it.
type File struct {
	Path     string
	Old, New Version
	// Stays, if set, says why an undo leaves it as it is.
	Stays string
	// Secret says that its content is not to be shown.
	Secret bool

	same bool
}

// A Version is one side of a File.
type Version struct {
	Kind Kind
	// Mode has the permission bits.
	Mode fs.FileMode
	Size int64
	// Link is the text of a Symlink, and Why says why a path is Unread.
	Link, Why string

	open func() (io.ReadCloser, error)
}

// Open returns the content of a Regular file. For the other kinds it is empty.
func (v Version) Open() (io.ReadCloser, error) {
	if v.Kind != Regular {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return v.open()
}

// SameContent reports whether both sides are regular files with the same bytes.
func (f File) SameContent() bool {
	return f.Old.Kind == Regular && f.New.Kind == Regular && f.same
}

// A Ref is a branch, a tag, the stash or a HEAD that differs.
type Ref struct {
	// Repo is the git directory, such as ".git". Name is "HEAD", or starts with "refs/".
	Repo, Name string
	// Old and New are a hash, "ref: " and a name, or empty.
	Old, New string
}

// A step is one path that differs. A side that is Absent has only its path and role.
type step struct {
	old, now *entry
	// repo is the git directory that it lies in, if any.
	repo string
}

// Changes compares the workspace with a checkpoint. For a snapshot it goes by the ignore rules of that time.
func (s *Store) Changes(ctx context.Context, from Checkpoint) (Changes, error) {
	return s.Preview(ctx, Undo{To: from})
}

// Preview returns the changes that an undo would take back.
func (s *Store) Preview(ctx context.Context, u Undo) (Changes, error) {
	unlock, err := s.lock(ctx)
	if err != nil {
		return Changes{}, err
	}
	defer unlock()
	if u.To.Mark {
		return s.changesSinceMark(ctx, u)
	}
	sc, steps, err := s.compare(ctx, u, false)
	if err != nil {
		return Changes{}, err
	}
	return sc.changes(steps), nil
}

func (s *Store) compare(ctx context.Context, u Undo, keep bool) (*scan, []step, error) {
	base, held, err := s.load(u.To.ID)
	if err != nil {
		return nil, nil, err
	}
	sc := &scan{Store: s, base: &base, held: held, keep: keep}
	if keep {
		sc.unlock = func(path string) bool { return u.covers(path) || u.leadsTo(path) }
	}
	if err := sc.run(ctx); err != nil {
		return nil, nil, err
	}
	steps, err := u.narrow(sc, sc.steps())
	return sc, steps, err
}

func (sc *scan) steps() (steps []step) {
	type repo struct {
		path  string
		isNew bool
	}
	var repos []repo
	unread := "/\x00"
	for held, present := sc.held, sc.entries; len(held)+len(present) > 0; {
		var st step
		switch {
		case len(held) > 0 && len(present) > 0 && held[0].path == present[0].path:
			st.old, st.now, held, present = &held[0], &present[0], held[1:], present[1:]
		case len(present) == 0 || len(held) > 0 && comparePaths(held[0].path, present[0].path) < 0:
			st.old, st.now, held = &held[0], &entry{path: held[0].path, role: held[0].role}, held[1:]
		default:
			st.old, st.now, present = &entry{path: present[0].path, role: present[0].role}, &present[0], present[1:]
		}
		old, now := st.old, st.now
		for len(repos) > 0 && !under(repos[len(repos)-1].path, old.path) {
			repos = repos[:len(repos)-1]
		}
		if old.role == gitTop || now.role == gitTop {
			repos = append(repos, repo{old.path, old.kind == Absent})
		}
		var in repo
		if len(repos) > 0 {
			in = repos[len(repos)-1]
		}
		if under(unread, old.path) {
			continue
		} else if old.kind == Unread || now.kind == Unread {
			unread = old.path
		}
		switch st.repo = in.path; {
		case old.same(now), old.kind == Unread, old.kind == Special && now.kind == Absent:
		case old.kind != Absent && now.kind == Unread && now.text == whyMasked:
		case old.role == gitObject && old.kind == Absent && !in.isNew && now.kind != Special:
		case now.role == gitForeign && now.kind != Absent, old.role == gitForeign && now.kind != Absent:
		case !sc.owns(old.path, false):
		default:
			steps = append(steps, st)
		}
	}
	return steps
}

func (sc *scan) changes(steps []step) (c Changes) {
	for _, st := range steps {
		old, now := st.old, st.now
		switch {
		case old.kind == reference || now.kind == reference:
			ref := Ref{Repo: st.repo, Name: strings.TrimPrefix(old.path, st.repo+"/")}
			if old.kind == reference {
				ref.Old = old.text
			}
			if now.kind == reference {
				ref.New = now.text
			}
			c.Refs = append(c.Refs, ref)
		case old.role <= gitControl || now.role <= gitControl || now.kind == Unread:
			f := File{Path: old.path, Old: old.version(), New: now.version(), same: old.sum == now.sum}
			if f.Path == "" {
				f.Path = "."
			}
			f.Old.open = func() (io.ReadCloser, error) { return os.Open(sc.contentPath(old.sum)) }
			f.New.open = func() (io.ReadCloser, error) {
				file, _, err := safefs.OpenRegular(sc.trees.open, now.path, sc.limits.file)
				if err != nil {
					return nil, err
				}
				return file, nil
			}
			c.Files = append(c.Files, f)
		case old.role != gitObject:
			c.GitState = append(c.GitState, old.path)
		case old.kind == Regular:
			c.Objects++
		}
	}
	return c
}

func (e *entry) version() Version {
	v := Version{Kind: e.kind, Mode: fs.FileMode(e.mode).Perm(), Size: e.size}
	switch e.kind {
	case Symlink:
		v.Link = e.text
	case Unread:
		v.Why = e.text
	}
	return v
}
