package git

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/reftable"
)

// A refStore holds the refs on one side of a git directory, whether they are loose, packed or in a reftable.
type refStore struct {
	dir      *dirHandle
	hashSize int
	// values holds HEAD, the pseudorefs and everything below refs/. A value is a hash, "ref: NAME" or unreadableRef.
	// For the stash it is the whole list of entries, as stashList returns it.
	values map[string]string
	// stack is nil unless the refs are in a reftable.
	stack *reftable.Stack

	// packed caches the packed-refs file as of packedStamp.
	packed      map[string]string
	packedStamp string
}

// readRefs reads the refs of a side that has been scanned.
func readRefs(scanned *side, hashSize int) (*refStore, error) {
	refs := &refStore{dir: scanned.dirHandle, hashSize: hashSize, values: map[string]string{}}
	if scanned.hasReftable {
		if err := refs.readStack(); err != nil {
			return nil, err
		}
		for name := range refs.stack.Refs {
			if name == "HEAD" || isPseudoRef(name) || IsRefName(name) {
				refs.values[name] = refs.current(name)
			}
		}
		return refs, nil
	}
	// Git packs a ref before it removes the loose file, so reading loose refs first misses none.
	for _, name := range scanned.looseRefs {
		if name == "HEAD" || isPseudoRef(name) || IsRefName(name) {
			if value := refs.readLoose(name); value != "" {
				refs.values[name] = value
			}
		}
	}
	if err := refs.readPacked(); err != nil {
		return nil, err
	}
	for name, value := range refs.packed {
		if refs.values[name] == "" {
			refs.values[name] = value
		}
	}
	if tip := refs.values[stashRef]; tip != "" {
		refs.values[stashRef] = refs.stashList(tip)
	}
	return refs, nil
}

// readRefsIn scans a git directory and reads its refs.
func readRefsIn(dir *dirHandle, hashSize int) (*refStore, error) {
	scanned, err := scanSide(dir, nil)
	if err != nil {
		return nil, err
	}
	return readRefs(scanned, hashSize)
}

// readStack reads the reftable. It returns errBusy if a file is missing, since git may be compacting the tables.
func (r *refStore) readStack() (err error) {
	r.stack, err = reftable.Read(func(name string) ([]byte, error) {
		data, _, err := r.dir.readWithStat("reftable/"+name, reftable.MaxSize)
		return data, err
	}, r.hashSize)
	if isAbsent(err) {
		return errorAt("reftable", errBusy)
	}
	return err
}

// readPacked reads packed-refs, unless the file is unchanged since the last read.
func (r *refStore) readPacked() error {
	stamp := r.dir.stampOf("packed-refs")
	if stamp == r.packedStamp {
		return nil
	}
	data, err := r.dir.readText("packed-refs", maxPackedRefs)
	if err == nil {
		r.packed, err = parsePackedRefs(data, r.hashSize)
	}
	if err == nil {
		r.packedStamp = stamp
	}
	return err
}

// readLoose returns the value of a loose ref, or "" if there is none.
func (r *refStore) readLoose(name string) string {
	data, _, err := r.dir.readWithStat(name, maxLineFile)
	if err == nil {
		return parseRefValue(string(data), r.hashSize)
	}
	if isAbsent(err) || r.dir.hasDir(name) {
		return ""
	}
	return unreadableRef
}

// current rereads the value of one ref. For a reftable, it returns the value as of the last readStack.
func (r *refStore) current(name string) string {
	var value string
	if r.stack != nil {
		value = r.stack.Refs[name]
		if value != "" {
			value = parseRefValue(value, r.hashSize)
		}
	} else {
		value = r.readLoose(name)
		if value == "" {
			if err := r.readPacked(); err != nil {
				return unreadableRef
			}
			value = r.packed[name]
		}
	}
	if name == stashRef && value != "" {
		return r.stashList(value)
	}
	return value
}

// tips returns the objects that are pointed to by the refs whose names start with prefix.
func (r *refStore) tips(prefix string) []string {
	var tips []string
	for name, value := range r.values {
		tip := refTip(name, value)
		if strings.HasPrefix(name, prefix) && isHexHash(tip, r.hashSize) {
			tips = append(tips, tip)
		}
	}
	return tips
}
