package reftable

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
)

// compactAt is the number of tables at which Append compacts the stack into one. Git compacts whenever it writes, but on
// this side git may only ever read.
const compactAt = 64

// An Update changes one ref, its log, or both.
type Update struct {
	Name string
	// Value is the new value, in the form of Stack.Refs. If it is "", the ref keeps its value.
	Value string
	// Peeled is set if Value is an annotated tag, in the form of Stack.Peeled. Some versions of git do not peel the tag
	// themselves.
	Peeled string
	// Delete removes the ref and its log. The other fields are then ignored.
	Delete bool
	// Log holds the lines to add, in the form of Stack.Logs. If ReplaceLog is set, they replace all existing lines.
	Log        []string
	ReplaceLog bool
}

// An Addition holds the files that apply a change. The caller first writes Table to a file called Name, then writes
// List to tables.list, and may then remove the Obsolete tables.
type Addition struct {
	Name        string
	Table, List []byte
	Obsolete    []string
}

// Append returns the files that apply updates in order. It does not modify the stack.
//
// The caller must hold the lock on tables.list from before Read until List is in place. The caller must also check that
// each name is a valid ref name, and that no name is a directory prefix of another.
func (s *Stack) Append(updates []Update) (Addition, error) {
	pending := batch{stack: s, firstIndex: s.lastIndex + 1, lastIndex: s.lastIndex + 1, refs: map[string]record{}, logs: map[string]record{}}
	kept := s.tables
	var obsolete []string
	if len(s.tables) >= compactAt {
		kept, obsolete = nil, slices.Clone(s.tables)
		if err := pending.copyStack(); err != nil {
			return Addition{}, err
		}
	}
	added := map[string]uint64{}
	for _, u := range updates {
		if err := pending.apply(u, added); err != nil {
			return Addition{}, fmt.Errorf("updating %.200q: %w", u.Name, err)
		}
	}
	table, err := writeTable(s.hashSize, pending.firstIndex, pending.lastIndex, sortedRecords(pending.refs), sortedRecords(pending.logs))
	if err != nil {
		return Addition{}, err
	}
	name := fmt.Sprintf("0x%012x-0x%012x-%08x.ref", pending.firstIndex, pending.lastIndex, rand.Uint32())
	list := strings.Join(append(slices.Clone(kept), name), "\n") + "\n"
	return Addition{Name: name, Table: table, List: []byte(list), Obsolete: obsolete}, nil
}

// A batch collects the records of a new table by their keys.
type batch struct {
	stack                 *Stack
	firstIndex, lastIndex uint64
	refs, logs            map[string]record
	// compacted is set if the new table replaces the whole stack. A deletion then needs no record.
	compacted bool
}

// copyStack copies all refs and reflogs of the stack into the new table.
func (b *batch) copyStack() error {
	b.compacted = true
	b.firstIndex = 1
	for name, value := range b.stack.Refs {
		if err := b.setRef(name, value, b.stack.Peeled[name]); err != nil {
			return err
		}
	}
	for name, entries := range b.stack.logs {
		for index, line := range entries {
			if err := b.setLog(name, index, line); err != nil {
				return err
			}
		}
	}
	return nil
}

// apply adds the records for an update. added counts the lines that each reflog has gained, since each line needs its
// own update index.
func (b *batch) apply(update Update, added map[string]uint64) error {
	if update.Name == "" || strings.ContainsAny(update.Name, "\x00\n") {
		return errors.New("the name is invalid")
	}
	next := b.stack.lastIndex + 1
	if update.Delete || update.ReplaceLog {
		for index := range b.stack.logs[update.Name] {
			b.remove(b.logs, logKey(update.Name, index), nil)
		}
		for i := range added[update.Name] {
			delete(b.logs, logKey(update.Name, next+i))
		}
		added[update.Name] = 0
	}
	if update.Delete {
		b.remove(b.refs, update.Name, b.refIndex())
		return nil
	}
	for _, line := range update.Log {
		if err := b.setLog(update.Name, next+added[update.Name], line); err != nil {
			return err
		}
		added[update.Name]++
	}
	if update.Value == "" {
		return nil
	}
	return b.setRef(update.Name, update.Value, update.Peeled)
}

// remove deletes a key, with a deletion record if an older table may still have the key.
func (b *batch) remove(records map[string]record, key string, value []byte) {
	if b.compacted {
		delete(records, key)
	} else {
		records[key] = record{key, deletionRecord, value}
	}
}

// refIndex returns the first field of a ref record's value: the update index, relative to the table's first index.
func (b *batch) refIndex() []byte { return appendVarint(nil, b.stack.lastIndex+1-b.firstIndex) }

func (b *batch) setRef(name, value, peeled string) error {
	if target, ok := strings.CutPrefix(value, SymrefPrefix); ok {
		b.refs[name] = record{name, symrefRecord, appendText(b.refIndex(), target)}
		return nil
	}
	recordType := byte(hashRecord)
	encoded, err := appendHash(b.refIndex(), value, b.stack.hashSize)
	if err == nil && peeled != "" {
		recordType = peeledRecord
		encoded, err = appendHash(encoded, peeled, b.stack.hashSize)
	}
	b.refs[name] = record{name, recordType, encoded}
	return err
}

func (b *batch) setLog(name string, index uint64, line string) error {
	encoded, err := encodeLogLine(line, b.stack.hashSize)
	key := logKey(name, index)
	b.logs[key] = record{key, logRecord, encoded}
	b.lastIndex = max(b.lastIndex, index)
	return err
}

// logKey returns the key of a log record. The update index is complemented, so that newer entries sort first.
func logKey(name string, index uint64) string {
	return string(binary.BigEndian.AppendUint64(append([]byte(name), 0), ^index))
}

func sortedRecords(records map[string]record) []record {
	return slices.SortedFunc(maps.Values(records), func(a, b record) int { return strings.Compare(a.key, b.key) })
}
