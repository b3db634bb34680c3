package fuse

import (
	"cmp"
	"errors"
	"io"
	"os"
	"slices"
	"sort"

	"golang.org/x/sys/unix"
)

// An entry's position is a hash of its name. So a program that reads a directory while it changes,
// or across a snapshot, sees each name that stays exactly once, and the server need keep nothing for it.
type entry struct {
	position uint64
	name     string
}

const firstPosition = 3 // after . and ..

func position(name string) uint64 {
	hash := uint64(14695981039346656037) // FNV-1a
	for i := range len(name) {
		hash = (hash ^ uint64(name[i])) * 1099511628211
	}
	return hash>>2 + firstPosition
}

func (s *Server) list(dir *node, f *fields) error {
	const direntSize = 24
	f.take(8)
	after, room := f.u64(), int(min(f.u32(), maxTransfer))
	entries := []entry{{1, "."}, {2, ".."}}[min(after, 2):]
	var p place
	if !dir.empty {
		var err error
		if p, err = s.enter(dir); err != nil {
			return err
		}
		all, err := s.listing(dir, after == 0)
		if err != nil {
			return err
		}
		all = all[sort.Search(len(all), func(i int) bool { return all[i].position > after }):]
		if len(all) == 0 {
			s.dropListing(dir)
		}
		if after >= 2 {
			entries = all
		} else {
			entries = append(entries, all...)
		}
	}
	start := len(s.out)
	for _, e := range entries {
		padding := -len(e.name) & 7
		if len(s.out)-start+entrySize+direntSize+len(e.name)+padding > room {
			break
		}
		n := dir
		if e.position < firstPosition {
			s.out.zeros(entrySize)
			if e.name == ".." && len(dir.names) > 0 {
				n = dir.names[0].dir
			}
		} else if err := s.putFound(p, e.name); err == nil {
			n = dir.children[e.name]
		} else if errors.Is(err, unix.ENOENT) {
			continue
		} else { // the name can be shown, though not looked at
			s.out.zeros(entrySize)
			n = &node{empty: true}
		}
		s.out.u64(n.number(), e.position)
		s.out.u32(uint32(len(e.name)), n.kind>>12)
		s.out = append(s.out, e.name...)
		s.out.zeros(padding)
	}
	return nil
}

// listing returns a directory's names in order. They are read once for each pass of the guest.
func (s *Server) listing(dir *node, anew bool) ([]entry, error) {
	const maxListings = 64
	if entries, ok := s.listings[dir]; ok && !anew {
		return entries, nil
	}
	fd, err := s.openToList(dir)
	if err != nil {
		return nil, err
	}
	s.borrowed = s.borrowed[:len(s.borrowed)-1]
	opened := os.NewFile(uintptr(fd), "")
	defer opened.Close()
	names, err := opened.Readdirnames(maxListed)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	} else if len(names) == maxListed {
		return nil, unix.EOVERFLOW
	}
	entries := make([]entry, len(names))
	for i, text := range names {
		entries[i] = entry{position(text), text}
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.position, b.position) })
	s.dropListing(dir)
	if s.listed+len(entries) > maxListed || len(s.listings) >= maxListings {
		clear(s.listings)
		s.listed = 0
	}
	s.listings[dir] = entries
	s.listed += len(entries)
	return entries, nil
}

func (s *Server) dropListing(dir *node) {
	s.listed -= len(s.listings[dir])
	delete(s.listings, dir)
}

// openToList returns a descriptor for the current request, the last that was borrowed.
func (s *Server) openToList(dir *node) (int, error) {
	p, err := s.enter(dir)
	if err != nil {
		return -1, err
	}
	fd, err := unix.Openat(p.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		s.borrowed = append(s.borrowed, fd)
	}
	return fd, err
}
