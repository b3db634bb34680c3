// Package reftable reads and updates the ref store that git uses with extensions.refStorage=reftable. Start with [Read]
// and [Stack.Append].
//
// The store is a stack of immutable tables, which tables.list names oldest first. A later table overrides an earlier
// one. Git's Documentation/technical/reftable describes the format. This package does no I/O and takes no locks.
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
	// ListName is the file that lists the tables. A writer creates ListName+".lock", and renames it to ListName.
	ListName = "tables.list"
	// SymrefPrefix starts the value of a symbolic ref.
	SymrefPrefix = "ref: "
	// MaxSize bounds the total size of a stack's files and of their decompressed content. It allows about two million
	// refs.
	MaxSize = 512 << 20

	maxTables = 4096
)

// A Stack is the merged content of all tables. Callers must not modify its maps.
type Stack struct {
	// Refs maps a ref's name to a hash in hex, or to SymrefPrefix followed by another name. The names are not
	// validated.
	Refs map[string]string
	// Peeled maps the name of an annotated tag to the hash, in hex, of the object that the tag finally points to.
	Peeled map[string]string
	// Logs maps a name to its reflog, oldest first. Each line is as in a file below logs/, without the newline.
	Logs map[string][]string

	hashSize int
	tables   []string
	// lastIndex is the highest update index, the counter by which git orders all changes.
	lastIndex uint64
	// logs holds the live reflog entries by ref name and update index. The entry that marks an empty reflog is "".
	logs map[string]map[uint64]string
}

// Empty returns a stack with no tables. hashSize is 20 for SHA-1, and 32 for SHA-256.
func Empty(hashSize int) *Stack {
	return &Stack{
		Refs: map[string]string{}, Peeled: map[string]string{}, Logs: map[string][]string{},
		hashSize: hashSize, logs: map[string]map[uint64]string{},
	}
}

// Read reads a stack. open returns the content of a file in the reftable directory, and is never given a name with a
// slash.
//
// Errors from open are wrapped. If tables.list is missing, there is no stack. If a table is missing, git may have just
// compacted the stack, and the caller should try again.
func Read(open func(name string) ([]byte, error), hashSize int) (*Stack, error) {
	if hashSize != sha1.Size && hashSize != sha256.Size {
		return nil, fmt.Errorf("git has no hash of %d bytes", hashSize)
	}
	list, err := open(ListName)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", ListName, err)
	}
	stack := Empty(hashSize)
	reader := tableReader{stack: stack, budget: MaxSize}
	for name := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == '\n' }) {
		if !isTableName(name) {
			return nil, fmt.Errorf("%s has the invalid name %.80q", ListName, name)
		}
		if len(stack.tables) == maxTables {
			return nil, fmt.Errorf("%s has over %d tables", ListName, maxTables)
		}
		data, err := open(name)
		if err == nil {
			err = reader.readTable(data)
		}
		if err != nil {
			return nil, fmt.Errorf("reading the reftable %s: %w", name, err)
		}
		stack.tables = append(stack.tables, name)
	}
	for name, entries := range stack.logs {
		if len(entries) == 0 {
			continue
		}
		lines := make([]string, 0, len(entries))
		for _, index := range slices.Sorted(maps.Keys(entries)) {
			if entries[index] != "" {
				lines = append(lines, entries[index])
			}
		}
		stack.Logs[name] = lines
	}
	return stack, nil
}

func isTableName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return len(name) < 256 && strings.Trim(name, allowed) == "" && (strings.HasSuffix(name, ".ref") || strings.HasSuffix(name, ".log"))
}
