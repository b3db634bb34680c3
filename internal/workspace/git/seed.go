package git

import (
	"crypto/rand"
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// reseed empties the copy, and then seeds it.
func (p *gitDirPair) reseed() (bool, error) {
	names, err := p.copy.list(".")
	for _, name := range names {
		err = pickError(err, p.copy.removeAll(name))
	}
	if err != nil {
		return false, err
	}
	return p.seed()
}

// ensureRecord gives the pair a record with a new id, unless it already has one.
func (p *gitDirPair) ensureRecord() {
	if p.record == nil {
		p.record = newRecord()
		p.record.set(tableFacts, factID, strings.ToLower(rand.Text()[:12]))
		p.state.gitDirs[p.path] = p.record
	}
}

// seed creates the sandbox's copy of a git directory that the user has, and reports whether it did. Anything that is
// already in the copy is kept, and is later merged without a base.
func (p *gitDirPair) seed() (bool, error) {
	top, name, err := p.locate(copySide, p.path)
	if err != nil {
		return false, err
	}
	p.state.forgetBase(p.path)
	if path.Base(name) == ".git" && !top.hasDir(path.Dir(name)) {
		return false, nil // The gate withholds this working tree from the sandbox, or has not copied it yet.
	}
	if p.copy.dirHandle == nil {
		if err := top.remove(name); err != nil {
			return false, err
		}
		if p.copy.dirHandle, err = top.makeSubdir(name); err != nil {
			return false, err
		}
	}
	p.ensureRecord()
	p.reportEntryChange(p.path)
	hashSize := hashSizeOf(p.common.userSettings())
	fresh := !p.copy.has("HEAD") && !p.copy.has("refs") && !p.copy.has("reftable") && !p.copy.has("packed-refs")
	hasOwnConfig := !fresh && !p.isLinked() && p.copy.hasFile("config")
	if hasOwnConfig && hashSizeOf(readSettings(p.copy.dirHandle, "config")) != hashSize {
		if p.dropping {
			return p.reseed()
		}
		return false, errors.New("the sandbox has made it anew with another kind of hash")
	}
	p.record.set(tableFacts, factHashSize, strconv.Itoa(hashSize))
	if err := p.fillCopy(fresh); err != nil {
		p.state.forgetBase(p.path)
		return false, err
	}
	return true, nil
}

// fillCopy writes what git needs to recognize the copy as a git directory. The usual merges supply the rest. fresh
// means that the copy has no refs yet.
func (p *gitDirPair) fillCopy(fresh bool) error {
	files := map[string]string{markerFile: p.record.id() + "\n"}
	dirs := []string{"refs"}
	external := ""
	if p.external {
		external = "yes"
	}
	p.record.set(tableFacts, factExternal, external)
	if p.isLinked() {
		files["commondir"] = "../..\n"
		files["gitdir"] = p.user.readLine("gitdir") + "\n"
		if p.external {
			files["locked"] = "it lies outside the sandbox\n" // Otherwise git would prune the worktree.
		} else {
			files["gitdir"] = p.worktree + "/.git\n"
		}
	} else {
		dirs = append(dirs, "objects", "objects/pack", "objects/info", "hooks", "info")
		if !p.copy.hasFile("config") {
			files["config"] = FormatConfig(WithoutCredentials(p.userSettings()))
		}
	}
	for _, dir := range dirs {
		if !p.copy.hasDir(dir) {
			if err := pickError(p.copy.remove(dir), p.copy.mkdir(dir)); err != nil {
				return err
			}
		}
	}
	if !p.isLinked() {
		p.record.set(tableFacts, factSharedAlternates, "")
		_, err := p.updateSharedAlternates()
		if err := pickError(err, p.writeAlternates()); err != nil {
			return err
		}
	}
	if err := p.provideAllObjects(); err != nil {
		return err
	}
	if fresh {
		if err := p.seedRefs(); err != nil {
			return err
		}
	}
	if !p.copy.has("HEAD") {
		files["HEAD"] = p.user.readLine("HEAD") + "\n"
	}
	for name, content := range files {
		if err := pickError(p.copy.removeAll(name), p.copy.write(name, content)); err != nil {
			return err
		}
	}
	if !fresh {
		return nil
	}
	refs, err := readRefsIn(p.copy.dirHandle, p.hashSize())
	if err != nil {
		return err
	}
	return p.state.saveRefsBase(p.record, refs.values)
}

// seedRefs copies the files that hold the refs, which is faster than merging the refs one by one.
func (p *gitDirPair) seedRefs() error {
	if p.user.has("reftable/tables.list") {
		return p.copy.write("reftable/tables.list", "")
	}
	if err := pickError(p.user.copyTree("refs", p.copy.dirHandle), p.user.copyFile("packed-refs", p.copy.dirHandle)); err != nil {
		return err
	}
	return p.seedReflogs()
}

// resetReflogs resets the copy's reflogs to the user's. A reftable is emptied instead, and the merge fills it again.
func (p *gitDirPair) resetReflogs() error {
	if p.copy.hasReftable {
		return p.copy.write("reftable/tables.list", "")
	}
	return pickError(p.copy.removeAll("logs"), p.seedReflogs())
}

// seedReflogs copies the end of each of the user's reflogs, without credentials.
func (p *gitDirPair) seedReflogs() error {
	return p.user.walk("logs", func(name string, st *unix.Stat_t) error {
		if !isFileStat(st) || path.Ext(name) == ".lock" {
			return nil
		}
		log, err := p.user.readTail(name, maxSeededLog)
		if isAbsent(err) {
			return nil
		}
		if err != nil {
			return err
		}
		lines := splitLines(log)
		for i, line := range lines {
			lines[i] = withoutLogins(strings.TrimPrefix(name, "logs/"), line)
		}
		return p.copy.appendTo(name, joinLines(lines))
	})
}
