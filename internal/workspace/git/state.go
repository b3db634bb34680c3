package git

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// A tableName names one of the maps in a stateRecord. The names are stored in the state file.
type tableName string

// These are the tables of a git directory's record.
const (
	// tableFacts holds single values, under the fact keys below.
	tableFacts tableName = "facts"
	// tableStamps holds, for each part, the stamp at which it was last in sync.
	tableStamps tableName = "stamps"
	// tableSettings holds the base of each config key.
	tableSettings tableName = "settings"
	// tableUserFiles holds a digest of each small file as it was last seen on the user's side.
	tableUserFiles tableName = "user-files"
	// tableCopyFiles holds the same for the sandbox's side.
	tableCopyFiles tableName = "copy-files"
	// tableRemotes holds the URL of each remote that came from the sandbox.
	tableRemotes tableName = "remotes"
	// tablePacks holds the sandbox's packs that have already been handled.
	tablePacks tableName = "packs"
	// tableLent holds, for the target of each mount, the inode and path of its source.
	tableLent tableName = "lent"
	// tableMismatched holds the hash of the user's file for each landed index entry that the file did not match.
	tableMismatched tableName = "behind"
	// tableHidden holds the blob of each index entry that paddock has hidden. See hide.go.
	tableHidden tableName = "held"
	// tableAssumed holds the hidden entries that use assume-unchanged instead of skip-worktree.
	tableAssumed tableName = "assumed"
	// tableUnreported holds the hidden entries that the user has not been told about yet.
	tableUnreported tableName = "untold"
)

// These are the keys of tableFacts. They are stored in the state file.
const (
	factID               = "id"       // A random name for the record, which markerFile repeats.
	factHashSize         = "hash"     // The size of an object name. It is set once the copy is seeded.
	factWorktree         = "top"      // The working tree, if it is in the workspace.
	factSyncedWorktree   = "worktree" // The base of a linked worktree's path.
	factExternal         = "foreign"  // Whether the working tree was outside the workspace when the copy was seeded.
	factMadeBySandbox    = "made"     // Whether the sandbox created the repository.
	factConfigStamp      = "config"   // The stamp of the user's config when its hash algorithm was last checked.
	factPacksStamp       = "packs"    // The stamp of the user's pack directory when all packs were last landed again.
	factHadPackedRefs    = "packed"   // Whether the copy has had a packed-refs file.
	factSharedAlternates = "shared"   // The shared stores that are listed in the copy's alternates file.
	factHasExcludeBlock  = "excluded" // Whether the user's info/exclude may have a block for deleted files.
	factCopyInode        = "copy"     // In the workspace's record, the inode of the copy's top directory.
)

// These are the tables of the workspace's record, which also has a tableFacts.
const (
	// tableEntries holds each .git entry. The value is "file" if the entry is not a directory on some side.
	tableEntries tableName = "entries"
	// tableGitfiles holds the base of each gitfile's target.
	tableGitfiles tableName = "pointers"
	// tableOwned holds the git directories that Mirror.Owns reports.
	tableOwned tableName = "owned"
	// tableCreating holds the git directories that paddock has started, but not finished, creating for the user.
	tableCreating tableName = "building"
	// tableShared holds Options.Shared as of the last start.
	tableShared tableName = "shared"
	// tableKept maps the mount target of a removed repository's object store to where that store is kept now.
	tableKept tableName = "kept"
)

// A stateRecord is what the Mirror remembers about one git directory, or about the whole workspace.
type stateRecord struct {
	tables  map[tableName]map[string]string
	changed bool
}

func newRecord() *stateRecord { return &stateRecord{tables: map[tableName]map[string]string{}} }

func (r *stateRecord) get(table tableName, key string) string { return r.tables[table][key] }

// set stores a value, or removes the key if value is "".
func (r *stateRecord) set(table tableName, key, value string) {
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

func (r *stateRecord) clear(tables ...tableName) {
	for _, table := range tables {
		r.changed = r.changed || len(r.tables[table]) > 0
		delete(r.tables, table)
	}
}

func (r *stateRecord) id() string { return r.get(tableFacts, factID) }

// seeded reports whether both sides have the git directory and the record holds their base. It returns false if r is
// nil.
func (r *stateRecord) seeded() bool { return r != nil && r.get(tableFacts, factHashSize) != "" }

// hashSize returns the length in bytes of an object name.
func (r *stateRecord) hashSize() int {
	size, _ := strconv.Atoi(r.get(tableFacts, factHashSize))
	return size
}

// A mirrorState is everything that a Mirror remembers between runs. It is saved in one file, except for the bases of
// refs and indexes, which are large and have files of their own.
type mirrorState struct {
	dir       string
	workspace *stateRecord
	// gitDirs has a record for each git directory, keyed by its path on the host.
	gitDirs map[string]*stateRecord
	// stamp is the stamp of the state file when this process last read or wrote it.
	stamp string
}

func (s *mirrorState) file() string { return filepath.Join(s.dir, "git-state") }

// baseFile returns the file that holds the base of a git directory's "refs" or "index".
func (s *mirrorState) baseFile(record *stateRecord, kind string) string {
	return filepath.Join(s.dir, "git-"+kind+"-"+record.id())
}

// load reads the state file, unless it is unchanged since this process last read or wrote it.
func (s *mirrorState) load() error {
	stamp := fileStamp(s.file())
	if s.workspace != nil && stamp == s.stamp {
		return nil
	}
	data, err := readStateFile(s.file())
	if err != nil {
		return err
	}
	s.stamp = stamp
	s.workspace = newRecord()
	s.gitDirs = map[string]*stateRecord{}
	// A row is a git directory ("" for the workspace), a table, a key and a value.
	for row := range parseRows(data, 4) {
		record := s.workspace
		if row[0] != "" {
			if s.gitDirs[row[0]] == nil {
				s.gitDirs[row[0]] = newRecord()
			}
			record = s.gitDirs[row[0]]
		}
		record.set(tableName(row[1]), row[2], row[3])
		record.changed = false
	}
	return nil
}

// save writes the state, if it has changed.
func (s *mirrorState) save() error {
	changed := s.workspace.changed
	for _, record := range s.gitDirs {
		changed = changed || record.changed
	}
	if !changed {
		return nil
	}
	all := maps.Clone(s.gitDirs)
	all[""] = s.workspace
	var data []byte
	for dir, r := range all {
		for table, values := range r.tables {
			for key, value := range values {
				data = appendRow(data, dir, string(table), key, value)
			}
		}
	}
	if err := s.write(s.file(), data); err != nil {
		return err
	}
	for _, r := range all {
		r.changed = false
	}
	s.stamp = fileStamp(s.file())
	return nil
}

func (s *mirrorState) write(file string, data []byte) error {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	return safefs.WriteCache(file, data)
}

// below returns the paths of the recorded git directories at or below dir, parents first.
func (s *mirrorState) below(dir string) []string {
	return slices.DeleteFunc(sortedKeys(s.gitDirs), func(other string) bool { return !host.Within(dir, other) })
}

// forgetBase drops the bases of the git directories at or below dir, so that they are seeded again. Their mounts and
// hidden entries are still remembered.
func (s *mirrorState) forgetBase(dir string) {
	for _, other := range s.below(dir) {
		record := s.gitDirs[other]
		record.set(tableFacts, factHashSize, "")
		record.set(tableFacts, factHadPackedRefs, "")
		record.clear(tableStamps, tableSettings, tableUserFiles, tableCopyFiles, tablePacks)
		os.Remove(s.baseFile(record, "refs"))
		os.Remove(s.baseFile(record, "index"))
	}
}

// forget drops the records of the git directories at and below dir.
func (s *mirrorState) forget(dir string) {
	s.forgetBase(dir)
	for _, other := range s.below(dir) {
		delete(s.gitDirs, other)
		s.workspace.changed = true
	}
}

// refsBase returns the base value of each ref in a git directory.
func (s *mirrorState) refsBase(record *stateRecord) (map[string]string, error) {
	data, err := readStateFile(s.baseFile(record, "refs"))
	base := map[string]string{}
	for row := range parseRows(data, 2) {
		base[row[0]] = row[1]
	}
	return base, err
}

func (s *mirrorState) saveRefsBase(record *stateRecord, base map[string]string) error {
	var data []byte
	for name, value := range base {
		if value != "" && value != unreadableRef {
			data = appendRow(data, name, value)
		}
	}
	return s.write(s.baseFile(record, "refs"), data)
}
