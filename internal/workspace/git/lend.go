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
	// A store within these bounds is copied, which spares every start a mount.
	maxCopiedBytes = 1 << 20
	maxCopiedFiles = 100
	// maxCopiedLFS bounds what one pass copies of a store of Git LFS that has no mount. The next start lends it.
	maxCopiedLFS = 256 << 20
	// maxAlternates bounds the stores that one repository borrows from.
	maxAlternates = 64
)

// Lend returns the mounts that show the user's object stores inside, read-only. Call it before each start of a
// sandbox, after a Sync that was Idle if no other is running.
func (m *Mirror) Lend() []layout.Mount {
	var mounts []layout.Mount
	sources := m.lentStores()
	for _, target := range sortedKeys(sources) {
		mounts = append(mounts, layout.Mount{Kind: layout.Bind, Source: sources[target], Target: target, Optional: true})
		// The store's own list names paths of the host, and git would complain of each at every command.
		if fileStamp(sources[target]+"/info/alternates") != "" {
			mounts = append(mounts, layout.Mount{Kind: layout.File, Target: target + "/info/alternates", Data: []byte("\n"), Optional: true})
		}
	}
	return mounts
}

// lentStores returns the source of each mount by its target.
func (m *Mirror) lentStores() map[string]string {
	sources := map[string]string{}
	for dir, r := range m.memory.gitDirs {
		for target, loan := range r.tables[tableLent] {
			_, source, _ := strings.Cut(loan, " ")
			sources[target] = resolveFrom(dir, source)
		}
	}
	return sources
}

// resolveFrom returns the clean absolute path that name stands for in dir. It looks at no file.
func resolveFrom(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}

// parseAlternates returns the stores that the alternates file of a store names.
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

// A loan is a directory of the user's that the sandbox's git needs to read.
type loan struct {
	// source is absolute, or relative to the git directory so that it survives a move.
	source, target string
	// value is what tableLent holds while this very directory is mounted.
	value string
	lfs   bool
}

// loans returns the user's object store, that of Git LFS, and our extract of the stores that the repository borrows from.
func (p *pair) loans() []loan {
	var loans []loan
	// Git LFS looks for its files beside each alternate.
	for _, dir := range []string{"objects", lfsDir} {
		if st, err := p.user.stat(dir); err == nil && isDirStat(st) {
			loans = append(loans, newLoan(dir, path.Join(p.opts.LendDir, p.record.id(), dir), st))
		}
	}
	var st unix.Stat_t
	if dir, err := filepath.EvalSymlinks(p.extractDir()); err == nil && path.IsAbs(dir) && unix.Lstat(dir, &st) == nil {
		loans = append(loans, newLoan(dir, path.Join(p.opts.LendDir, p.record.id()+"-borrowed", "objects"), &st))
	}
	return loans
}

func newLoan(source, target string, st *unix.Stat_t) loan {
	return loan{source, target, strconv.FormatUint(st.Ino, 10) + " " + source, source == lfsDir}
}

// renewLoans brings the mounts up to date while no sandbox runs. With grown, a store that was copied is weighed again.
func (p *pair) renewLoans(grown bool) error {
	lends := len(p.record.tables[tableLent]) > 0 || p.opts.AlwaysLend
	if !lends && !grown && !p.copy.has(alternatesFile) {
		return nil
	}
	loans := p.loans()
	if !lends && len(loans) == 1 && !p.copy.has(alternatesFile) && p.isSmallStore() {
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

// writeAlternates names the lent stores in the copy. It keeps the sandbox's own lines, but for mounts that are no more.
func (p *pair) writeAlternates() error {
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

func (p *pair) isSmallStore() bool {
	var files, size int64
	return p.user.walk("objects", func(_ string, st *unix.Stat_t) error {
		if !isDirStat(st) {
			files, size = files+1, size+st.Size
		}
		if files > maxCopiedFiles || size > maxCopiedBytes {
			return errors.New("large")
		}
		return nil
	}) == nil
}

// supply makes the user's own objects readable inside, and the borrowed ones that wanted leads to.
// What has no mount is copied.
func (p *pair) supply(wanted []string) error {
	if err := p.extractBorrowed(wanted); err != nil {
		return err
	}
	if p.Idle {
		if err := p.renewLoans(true); err != nil {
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

func (p *pair) copyStore(l loan) error {
	from, err := openFolder(resolveFrom(p.path, l.source))
	if err != nil {
		return err
	}
	defer from.close()
	dir := "objects"
	if l.lfs {
		dir = lfsDir
	}
	to, err := p.copy.sub(dir, true)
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
		switch {
		case !isFileStat(st) || !l.lfs && !isPack && !isLoose || to.has(name):
			return p.ctx.Err()
		case l.lfs && st.Size > budget:
			return nil
		case path.Ext(base) == ".idx":
			indexes = append(indexes, name) // Git finds a pack by its index, so that goes last.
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

// borrowedStores returns the user's stores that the copy names as alternates. Each is one that the sandbox can read.
func (p *pair) borrowedStores() []string {
	content, _ := p.copy.text(alternatesFile, maxConfigSize)
	lent := p.lentStores()
	var stores []string
	for _, store := range parseAlternates(p.path+"/objects", content) {
		source := lent[store]
		if source == "" {
			source = p.memory.workspace.get(tableKept, store)
		}
		if source == "" && path.Base(store) == "objects" && p.memory.gitDirs[path.Dir(store)].seeded() {
			source = store
		}
		if _, err := os.Stat(source); err == nil && p.record.get(tableLent, store) == "" && !hasControl(source) {
			stores = append(stores, source)
		}
	}
	return stores
}
