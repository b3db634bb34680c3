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

// A listEntry is one name in a directory listing. Its position is a hash of the name. So a program that reads a
// directory while it changes, or across a snapshot, sees each unchanged name exactly once, and the server needs no
// state for that program.
type listEntry struct {
	position uint64
	name     string
}

// firstPosition is the lowest position after those of "." and "..".
const firstPosition = 3

func position(name string) uint64 {
	hash := uint64(14695981039346656037) // The hash is FNV-1a.
	for i := range len(name) {
		hash = (hash ^ uint64(name[i])) * 1099511628211
	}
	return hash>>2 + firstPosition
}

// readdirplus handles FUSE_READDIRPLUS. It returns as many of the entries after the requested position as fit.
func (s *Server) readdirplus(dir *node, args *decoder) error {
	const direntSize = 24
	args.next(8) // Skip the file handle.
	after, room := args.u64(), int(min(args.u32(), maxTransfer))
	entries := []listEntry{{1, "."}, {2, ".."}}[min(after, 2):]
	var parent openedDir
	if !dir.placeholder {
		var err error
		if parent, err = s.openDirNode(dir); err != nil {
			return err
		}
		reread := after == 0
		all, err := s.listing(dir, reread)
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
	for _, entry := range entries {
		padding := -len(entry.name) & 7
		if len(s.out)-start+entrySize+direntSize+len(entry.name)+padding > room {
			break
		}
		listed := dir
		if entry.position < firstPosition {
			s.out.zeros(entrySize)
			if entry.name == ".." && len(dir.names) > 0 {
				listed = dir.names[0].dir
			}
		} else if err := s.putChild(parent, entry.name); err == nil {
			listed = dir.children[entry.name]
		} else if errors.Is(err, unix.ENOENT) {
			continue
		} else {
			// The lookup failed, so the name is listed without attributes.
			s.out.zeros(entrySize)
			listed = &node{placeholder: true}
		}
		s.out.u64(listed.inodeNumber(), entry.position)
		s.out.u32(uint32(len(entry.name)), listed.kind>>12)
		s.out = append(s.out, entry.name...)
		s.out.zeros(padding)
	}
	return nil
}

// listing returns a directory's entries, sorted by position. It reads the directory once for each pass that the guest
// makes: when reread is true, or when the listing is not cached.
func (s *Server) listing(dir *node, reread bool) ([]listEntry, error) {
	const maxListings = 64
	if entries, ok := s.listings[dir]; ok && !reread {
		return entries, nil
	}
	fd, err := s.openToList(dir)
	if err != nil {
		return nil, err
	}
	// The os.File takes over the descriptor, so the request must not close it too.
	s.requestFDs = s.requestFDs[:len(s.requestFDs)-1]
	opened := os.NewFile(uintptr(fd), "")
	defer opened.Close()
	names, err := opened.Readdirnames(maxListed)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if len(names) == maxListed {
		return nil, unix.EOVERFLOW
	}
	entries := make([]listEntry, len(names))
	for i, name := range names {
		entries[i] = listEntry{position(name), name}
	}
	slices.SortFunc(entries, func(a, b listEntry) int { return cmp.Compare(a.position, b.position) })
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

// openToList opens a directory for reading. On success the descriptor is the last of requestFDs.
func (s *Server) openToList(dir *node) (int, error) {
	opened, err := s.openDirNode(dir)
	if err != nil {
		return -1, err
	}
	fd, err := unix.Openat(opened.fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		s.requestFDs = append(s.requestFDs, fd)
	}
	return fd, err
}
