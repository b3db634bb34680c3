package git

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

const (
	alternatesFile = "objects/info/alternates"
	// An object store within these limits is copied instead of mounted, which saves a mount at every start.
	maxCopiedBytes = 1 << 20
	maxCopiedFiles = 100
	// maxCopiedLFS bounds the bytes that one pass copies from a Git LFS store that is not mounted. The next start
	// mounts it.
	maxCopiedLFS = 256 << 20
	// maxAlternates bounds the stores that one repository borrows from.
	maxAlternates = 64
)

// Lend returns the read-only mounts that make the user's object stores visible in the sandbox. Call it after a Sync,
// before each start of a sandbox. That Sync should be Idle unless another sandbox is running on the same copy.
func (m *Mirror) Lend() []layout.Mount {
	var mounts []layout.Mount
	sources := m.lentStores()
	for _, target := range sortedKeys(sources) {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: sources[target], Target: target, Optional: true})
		// The store's own alternates file names host paths, about which git would warn at every command. So it is
		// covered by an empty one.
		if fileStamp(sources[target]+"/info/alternates") != "" {
			mounts = append(mounts, layout.Mount{Kind: layout.File, Target: target + "/info/alternates", Data: []byte("\n"), Optional: true})
		}
	}
	return mounts
}

// lentStores maps the target of each mount to its source.
func (m *Mirror) lentStores() map[string]string {
	sources := map[string]string{}
	for dir, record := range m.state.gitDirs {
		for target, loan := range record.tables[tableLent] {
			_, source, _ := strings.Cut(loan, " ")
			sources[target] = resolveFrom(dir, source)
		}
	}
	return sources
}

// parseAlternates returns the absolute paths in the alternates file of an object store.
func parseAlternates(store, content string) []string {
	var stores []string
	for _, line := range splitLines(content) {
		if unquoted, err := strconv.Unquote(line); err == nil && line[0] == '"' {
			line = unquoted
		}
		if line != "" && line[0] != '#' && !hasControl(line) && len(stores) < maxAlternates {
			stores = append(stores, resolveFrom(store, line))
		}
	}
	return stores
}

// A loan is an object store of the user's that git in the sandbox needs to read. To lend it is to mount it read-only.
type loan struct {
	// source is absolute, or is relative to the git directory so that it stays valid when that directory moves.
	source, target string
	// value is the entry in tableLent while this directory is mounted. It includes the inode, so it changes if the
	// directory is replaced.
	value string
	lfs   bool
}

// loans returns the user's object store, the Git LFS store, and the private store of borrowed objects, where they
// exist.
func (p *gitDirPair) loans() []loan {
	var loans []loan
	// Git LFS looks for its files beside each alternate.
	for _, dir := range []string{"objects", lfsDir} {
		if st, err := p.user.stat(dir); err == nil && isDirStat(st) {
			loans = append(loans, newLoan(dir, path.Join(p.opts.LendDir, p.record.id(), dir), st))
		}
	}
	var st unix.Stat_t
	dir, err := filepath.EvalSymlinks(p.borrowedStoreDir())
	if err == nil && path.IsAbs(dir) && unix.Lstat(dir, &st) == nil {
		loans = append(loans, newLoan(dir, path.Join(p.opts.LendDir, p.record.id()+"-borrowed", "objects"), &st))
	}
	return loans
}

func newLoan(source, target string, st *unix.Stat_t) loan {
	return loan{source, target, strconv.FormatUint(st.Ino, 10) + " " + source, source == lfsDir}
}

// mustLend reports whether the object stores are mounted whatever their size.
func (p *gitDirPair) mustLend() bool {
	return len(p.record.tables[tableLent]) > 0 || p.opts.AlwaysLend || p.copy.has(alternatesFile)
}

// refreshExistingLoans is renewLoans without the cost of measuring a store that has been copied so far.
func (p *gitDirPair) refreshExistingLoans() error {
	if !p.mustLend() {
		return nil
	}
	return p.renewLoans()
}

// renewLoans updates the list of mounts, unless the store is still small enough to copy. No sandbox may be running.
func (p *gitDirPair) renewLoans() error {
	loans := p.loans()
	if !p.mustLend() && len(loans) == 1 && p.isSmallStore() {
		return nil
	}
	wanted := map[string]string{}
	for _, l := range loans {
		wanted[l.target] = l.value
	}
	for _, target := range sortedKeys(wanted, p.record.tables[tableLent]) {
		p.record.set(tableLent, target, wanted[target])
	}
	return p.writeAlternates()
}

// writeAlternates lists the mounted stores in the copy's alternates file. It keeps the sandbox's own lines, except
// those that name a mount which no longer exists.
func (p *gitDirPair) writeAlternates() error {
	if len(p.record.tables[tableLent]) == 0 {
		return nil
	}
	return p.copy.edit(alternatesFile, func(content string) string {
		lines := slices.DeleteFunc(splitLines(content), func(line string) bool {
			return strings.HasPrefix(line, p.opts.LendDir+"/") && p.record.get(tableLent, line) == "" && p.lentStores()[line] == ""
		})
		for _, target := range sortedKeys(p.record.tables[tableLent]) {
			if !strings.HasSuffix(target, lfsDir) && !slices.Contains(lines, target) {
				lines = append(lines, target)
			}
		}
		return joinLines(lines)
	})
}

// isSmallStore reports whether the user's object store is within the limits for copying.
func (p *gitDirPair) isSmallStore() bool {
	var files, size int64
	return p.user.walk("objects", func(_ string, st *unix.Stat_t) error {
		if !isDirStat(st) {
			files++
			size += st.Size
		}
		if files > maxCopiedFiles || size > maxCopiedBytes {
			return errors.New("large")
		}
		return nil
	}) == nil
}

// provideObjects makes the user's own objects readable in the sandbox, along with the borrowed objects that are
// reachable from wanted. A store that is not mounted is copied.
func (p *gitDirPair) provideObjects(wanted []string) error {
	if err := p.copyBorrowed(wanted); err != nil {
		return err
	}
	if p.Idle {
		if err := p.renewLoans(); err != nil {
			return err
		}
	}
	for _, l := range p.loans() {
		if p.record.get(tableLent, l.target) != l.value {
			if err := p.copyStore(l); err != nil {
				return err
			}
		}
	}
	return nil
}

// copyStore copies the files of a store that the sandbox's copy does not have yet.
func (p *gitDirPair) copyStore(store loan) error {
	from, err := openDirHandle(resolveFrom(p.path, store.source))
	if err != nil {
		return err
	}
	defer from.close()
	dir := "objects"
	if store.lfs {
		dir = lfsDir
	}
	to, err := p.copy.makeSubdir(dir)
	if err != nil {
		return err
	}
	defer to.close()
	var indexes []string
	budget := int64(maxCopiedLFS)
	err = from.walk(".", func(name string, st *unix.Stat_t) error {
		dir, base := path.Split(name)
		isPack := dir == "pack/" && base[0] != '.' && slices.Contains([]string{".pack", ".idx", ".promisor"}, path.Ext(base))
		isLoose := isHexHash(strings.TrimSuffix(dir, "/")+base, p.hashSize())
		isWanted := store.lfs || isPack || isLoose
		switch {
		case !isFileStat(st) || !isWanted || to.has(name):
			return p.ctx.Err()
		case store.lfs && st.Size > budget:
			return nil
		case path.Ext(base) == ".idx":
			indexes = append(indexes, name) // Git finds a pack by its index, so the index is copied last.
			return nil
		case path.Ext(base) == ".pack":
			p.record.set(tablePacks, base, "seen")
		}
		budget -= st.Size
		return from.copyFile(name, to)
	})
	for _, name := range indexes {
		if err == nil {
			err = from.copyFile(name, to)
		}
	}
	return err
}

// borrowedStores returns the host paths of the user's other stores that the copy lists as alternates. It returns only
// stores that the sandbox can read anyway.
func (p *gitDirPair) borrowedStores() []string {
	content, _ := p.copy.readText(alternatesFile, maxConfigSize)
	lent := p.lentStores()
	var stores []string
	for _, store := range parseAlternates(p.path+"/objects", content) {
		source := lent[store]
		if source == "" {
			source = p.state.workspace.get(tableKept, store)
		}
		if source == "" && path.Base(store) == "objects" && p.state.gitDirs[path.Dir(store)].seeded() {
			source = store
		}
		if _, err := os.Stat(source); err == nil && p.record.get(tableLent, store) == "" && !hasControl(source) {
			stores = append(stores, source)
		}
	}
	return stores
}
