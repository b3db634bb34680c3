package replica

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/workspace/git"
)

// maxIndexes bounds the bytes of indexes that one look reads.
const maxIndexes = 512 << 20

// locate finds an absolute path in the innermost tree that holds it. A sandbox can write where a git directory is,
// so no other place is read.
func (s *session) locate(path string) (in *tree, name string) {
	for _, t := range s.trees {
		if !t.IsFile && host.Within(t.Source, path) && (in == nil || len(t.Source) > len(in.Source)) {
			in, name = t, strings.TrimPrefix(path[len(t.Source):], "/")
		}
	}
	return in, name
}

func (s *session) text(path string) string {
	t, name := s.locate(path)
	if t == nil {
		return ""
	}
	data, _ := regular.Read(t.near.open, name, maxText)
	return string(data)
}

// gitDirs returns the git directory of a working tree, and the one that it shares with others.
func (s *session) gitDirs(top string) (own, common string) {
	follow := func(from, file, prefix string) string {
		to, ok := strings.CutPrefix(strings.TrimRight(s.text(file), "\r\n"), prefix)
		if !ok || to == "" {
			return ""
		} else if filepath.IsAbs(to) {
			return filepath.Clean(to)
		}
		return filepath.Join(from, to)
	}
	own = cmp.Or(follow(top, top+"/.git", "gitdir: "), top+"/.git")
	return own, cmp.Or(follow(own, own+"/commondir", ""), own)
}

// widen adds to a project's scope the ignored paths that the host's index names, and reports whether there were any.
func (s *session) widen(t *tree) (widened bool) {
	if !t.Project {
		return false
	}
	skipped, tops := map[string]bool{}, []string{""}
	for _, side := range []listing{t.near.seen, t.far} {
		for path, e := range side {
			if dir, name := split(path); e.kind == ignored {
				skipped[path] = true
			} else if name == ".git" && dir != "" {
				tops = append(tops, dir)
			}
		}
	}
	slices.Sort(tops)
	room := int64(maxIndexes)
	for _, top := range slices.Compact(tops) {
		own, common := s.gitDirs(filepath.Join(t.Source, top))
		in, name := s.locate(own + "/index")
		if in == nil || len(skipped) == 0 {
			continue
		}
		dir, _ := split(name)
		read := func(file string) ([]byte, error) { return regular.Read(in.near.open, join(dir, file), room) }
		data, err := read("index")
		if err != nil {
			continue
		}
		room -= int64(len(data))
		for _, name := range git.TrackedNames(data, s.text(common+"/config"), read) {
			path, hidden := join(top, name), false
			for above := path; above != "" && !hidden; above, _ = split(above) {
				hidden = skipped[above]
			}
			for ; hidden && validPath(path) && !t.near.tracked[path] && len(t.near.tracked) < maxEntries; path, _ = split(path) {
				t.near.tracked[path], widened = true, true
			}
		}
	}
	return widened
}
