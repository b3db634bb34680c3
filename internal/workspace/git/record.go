package git

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// appendRow adds a line of quoted fields. All of the mirror's own files have this form since, unlike JSON,
// it keeps names that are not UTF-8.
func appendRow(data []byte, fields ...string) []byte {
	for _, field := range fields {
		data = append(strconv.AppendQuote(data, field), ' ')
	}
	return append(data, '\n')
}

// parseRows yields the lines that have width fields. It passes over any other, such as one that a crash cut short.
func parseRows(data string, width int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(data) {
			fields := make([]string, 0, width)
			for {
				quoted, err := strconv.QuotedPrefix(line)
				if err != nil {
					break
				}
				field, _ := strconv.Unquote(quoted)
				fields = append(fields, field)
				line = strings.TrimPrefix(line[len(quoted):], " ")
			}
			if len(fields) == width && !yield(fields) {
				return
			}
		}
	}
}

// readOwn returns one of the mirror's own files, which is empty if there is none.
func readOwn(file string) (string, error) {
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// appendOwn adds rows to one of the mirror's logs. They start on a new line, in case the last write was cut short.
func appendOwn(file string, rows []byte) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	log, err := os.OpenFile(file, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = log.Write(append([]byte{'\n'}, rows...))
	return errors.Join(err, log.Close())
}

// fileStamp changes when a file does. It is "" for one that is missing.
func fileStamp(file string) string {
	info, err := os.Stat(file)
	if err != nil {
		return ""
	}
	return host.Stamp(file, info)
}

// digestOf returns a short name for some strings.
func digestOf(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// sortedKeys returns the keys of several maps, each once.
func sortedKeys[V any](all ...map[string]V) []string {
	var keys []string
	for _, m := range all {
		keys = slices.AppendSeq(keys, maps.Keys(m))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// A tableName names one of a record's maps.
type tableName string

// The tables of a git directory's record. A base is what both sides had when they last agreed.
const (
	tableFacts     tableName = "facts"      // single values, such as its "id"
	tableStamps    tableName = "stamps"     // for each part, the stamp at which it was last in step
	tableSettings  tableName = "settings"   // the base of each config key
	tableUserFiles tableName = "user-files" // a digest of each small file, as last seen on the user's side
	tableCopyFiles tableName = "copy-files" // the same for the sandbox's side
	tableRemotes   tableName = "remotes"    // the remotes that came from the sandbox
	tablePacks     tableName = "packs"      // the sandbox's packs that need not land
	tableLent      tableName = "lent"       // for each mount's target, the inode and the path of its source
	tableBehind    tableName = "behind"     // for each landed index entry that the user's file did not match, that file's hash
	tableHeld      tableName = "held"       // the entries on which we have set a bit
	tableAssumed   tableName = "assumed"    // those of them where the bit is assume-unchanged, and not skip-worktree
	tableUntold    tableName = "untold"     // those of them of which the user has yet to be told
)

// The tables of the workspace's record, which has tableFacts too.
const (
	tableEntries  tableName = "entries"  // each .git entry
	tablePointers tableName = "pointers" // the base of each .git file
	tableOwned    tableName = "owned"    // the git directories that have another name
	tableBuilding tableName = "building" // the git directories that we have begun to make for the user
	tableShared   tableName = "shared"   // Options.Shared, as of the last start
	tableKept     tableName = "kept"     // for the target of a lent store whose repository was removed, where that store is now
)

// A record is what the mirror remembers of one git directory, or of the whole workspace.
type record struct {
	tables  map[tableName]map[string]string
	changed bool
}

func newRecord() *record { return &record{tables: map[tableName]map[string]string{}} }

func (r *record) get(table tableName, key string) string { return r.tables[table][key] }

// set removes the key if value is "".
func (r *record) set(table tableName, key, value string) {
	if r.get(table, key) == value {
		return
	}
	r.changed = true
	if value == "" {
		delete(r.tables[table], key)
		return
	}
	if r.tables[table] == nil {
		r.tables[table] = map[string]string{}
	}
	r.tables[table][key] = value
}

func (r *record) clear(tables ...tableName) {
	for _, table := range tables {
		r.changed = r.changed || len(r.tables[table]) > 0
		delete(r.tables, table)
	}
}

func (r *record) id() string { return r.get(tableFacts, "id") }

// seeded reports whether both sides have the git directory, and the record holds their base. r may be nil.
func (r *record) seeded() bool { return r != nil && r.get(tableFacts, "hash") != "" }

// hashSize is the length in bytes of an object's name.
func (r *record) hashSize() int {
	size, _ := strconv.Atoi(r.get(tableFacts, "hash"))
	return size
}

// A memory is all that a mirror remembers. The bases of refs and indexes are large, and have files of their own.
type memory struct {
	dir       string
	workspace *record
	// gitDirs has a record for each git directory, by its real path.
	gitDirs map[string]*record
	// stamp is that of the state file, when this process last read or wrote it.
	stamp string
}

func (m *memory) file() string { return filepath.Join(m.dir, "git-state") }

// baseFile returns the file that holds the base of a git directory's "refs" or "index".
func (m *memory) baseFile(r *record, kind string) string {
	return filepath.Join(m.dir, "git-"+kind+"-"+r.id())
}

// load reads the state, unless this process already has the latest.
func (m *memory) load() error {
	stamp := fileStamp(m.file())
	if m.workspace != nil && stamp == m.stamp {
		return nil
	}
	data, err := readOwn(m.file())
	if err != nil {
		return err
	}
	m.stamp, m.workspace, m.gitDirs = stamp, newRecord(), map[string]*record{}
	for row := range parseRows(data, 4) {
		r := m.workspace
		if row[0] != "" {
			if m.gitDirs[row[0]] == nil {
				m.gitDirs[row[0]] = newRecord()
			}
			r = m.gitDirs[row[0]]
		}
		r.set(tableName(row[1]), row[2], row[3])
		r.changed = false
	}
	return nil
}

// save writes the state, if it has changed.
func (m *memory) save() error {
	changed := m.workspace.changed
	for _, r := range m.gitDirs {
		changed = changed || r.changed
	}
	if !changed {
		return nil
	}
	all := maps.Clone(m.gitDirs)
	all[""] = m.workspace
	var data []byte
	for dir, r := range all {
		for table, values := range r.tables {
			for key, value := range values {
				data = appendRow(data, dir, string(table), key, value)
			}
		}
	}
	if err := m.write(m.file(), data); err != nil {
		return err
	}
	for _, r := range all {
		r.changed = false
	}
	m.stamp = fileStamp(m.file())
	return nil
}

func (m *memory) write(file string, data []byte) error {
	if err := os.MkdirAll(m.dir, 0o700); err != nil {
		return err
	}
	return safefs.WriteCache(file, data)
}

// below returns the paths of the records for dir and for the git directories in it, parents first.
func (m *memory) below(dir string) []string {
	return slices.DeleteFunc(sortedKeys(m.gitDirs), func(other string) bool { return !host.Within(dir, other) })
}

// forgetBase has the git directories at and below dir seeded again. Their mounts and marks are still remembered.
func (m *memory) forgetBase(dir string) {
	for _, other := range m.below(dir) {
		r := m.gitDirs[other]
		r.set(tableFacts, "hash", "")
		r.set(tableFacts, "packed", "")
		r.clear(tableStamps, tableSettings, tableUserFiles, tableCopyFiles, tablePacks)
		os.Remove(m.baseFile(r, "refs"))
		os.Remove(m.baseFile(r, "index"))
	}
}

// forget drops the records of the git directories at and below dir.
func (m *memory) forget(dir string) {
	m.forgetBase(dir)
	for _, other := range m.below(dir) {
		delete(m.gitDirs, other)
		m.workspace.changed = true
	}
}

func (m *memory) refsBase(r *record) (map[string]string, error) {
	data, err := readOwn(m.baseFile(r, "refs"))
	base := map[string]string{}
	for row := range parseRows(data, 2) {
		base[row[0]] = row[1]
	}
	return base, err
}

func (m *memory) saveRefsBase(r *record, base map[string]string) error {
	var data []byte
	for name, value := range base {
		if value != "" && value != unreadableRef {
			data = appendRow(data, name, value)
		}
	}
	return m.write(m.baseFile(r, "refs"), data)
}
