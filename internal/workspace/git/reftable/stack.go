// Package reftable reads and extends the store of refs that git uses with extensions.refStorage=reftable.
//
// The store is a stack of tables that never change, listed oldest first in tables.list. A later table overrides
// an earlier one. Git's Documentation/technical/reftable describes the format. This package does no I/O and takes no lock.
package reftable

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	// ListName is the file that lists the tables. A writer holds ListName+".lock", and renames that onto it.
	ListName = "tables.list"
	// SymrefPrefix starts the value of a symbolic ref.
	SymrefPrefix = "ref: "
	// MaxSize bounds the sum of a stack's files, and also what they unpack to. That is some two million refs.
	MaxSize = 512 << 20

	maxTables = 4096
)

// A Stack is the merged content of all tables. Its maps are only to be read.
type Stack struct {
	// Refs maps a name to a hash in hex, or to SymrefPrefix and another name. No name has been checked.
	Refs map[string]string
	// Peeled maps the name of an annotated tag to the hash, in hex, of the object that it leads to.
	Peeled map[string]string
	// Logs maps a name to its reflog, oldest first. Each line is as in a file below logs/, without the newline.
	Logs map[string][]string

	hashSize int
	tables   []string
	// lastIndex is the highest update index, the counter by which git orders all changes.
	lastIndex uint64
	// logs holds the live entries by name and update index. One that only marks an empty log is "".
	logs map[string]map[uint64]string
}

// Empty returns a stack with no tables. hashSize is 20 for SHA-1, and 32 for SHA-256.
func Empty(hashSize int) *Stack {
	return &Stack{
		Refs: map[string]string{}, Peeled: map[string]string{}, Logs: map[string][]string{},
		hashSize: hashSize, logs: map[string]map[uint64]string{},
	}
}

// Read reads a stack. open returns a file of the reftable directory, and is only given names with no slash.
//
// Its errors are wrapped. If tables.list is missing, there is no stack. If a table is, git may have just merged it away,
// and a second Read will do.
func Read(open func(name string) ([]byte, error), hashSize int) (*Stack, error) {
	if hashSize != sha1.Size && hashSize != sha256.Size {
		return nil, fmt.Errorf("git has no hash of %d bytes", hashSize)
	}
	list, err := open(ListName)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ListName, err)
	}
	s := Empty(hashSize)
	r := tableReader{stack: s, budget: MaxSize}
	for name := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == '\n' }) {
		if !isTableName(name) {
			return nil, fmt.Errorf("%s has the invalid name %.80q", ListName, name)
		}
		if len(s.tables) == maxTables {
			return nil, fmt.Errorf("%s has over %d tables", ListName, maxTables)
		}
		data, err := open(name)
		if err == nil {
			err = r.readTable(data)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the reftable %s: %w", name, err)
		}
		s.tables = append(s.tables, name)
	}
	for name, entries := range s.logs {
		if len(entries) == 0 {
			continue
		}
		lines := make([]string, 0, len(entries))
		for _, index := range slices.Sorted(maps.Keys(entries)) {
			if entries[index] != "" {
				lines = append(lines, entries[index])
			}
		}
		s.Logs[name] = lines
	}
	return s, nil
}

func isTableName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return len(name) < 256 && strings.Trim(name, allowed) == "" && (strings.HasSuffix(name, ".ref") || strings.HasSuffix(name, ".log"))
}
