package git

import (
	"crypto/rand"
	"errors"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// seedAfresh is seed with nothing of the old copy kept.
func (p *pair) seedAfresh() (bool, error) {
	names, err := p.copy.list(".")
	for _, name := range names {
		err = firstError(err, p.copy.removeAll(name))
	}
	if err != nil {
		return false, err
	}
	return p.seed()
}

// newID gives the pair a record, unless it has one.
func (p *pair) newID() {
	if p.record == nil {
		p.record = newRecord()
		p.record.set(tableFacts, "id", strings.ToLower(rand.Text()[:12]))
		p.memory.gitDirs[p.path] = p.record
	}
}

// seed gives the sandbox a git directory that the user has. What it already has there is kept, and merged with no base.
func (p *pair) seed() (bool, error) {
	top, name, err := p.locate(copySide, p.path)
	if err != nil {
		return false, err
	}
	p.memory.forgetBase(p.path)
	if path.Base(name) == ".git" && !top.hasDir(path.Dir(name)) {
		return false, nil // The gate keeps its worktree out, or has yet to carry it.
	}
	if p.copy.folder == nil {
		if err := top.remove(name); err != nil {
			return false, err
		}
		if p.copy.folder, err = top.sub(name, true); err != nil {
			return false, err
		}
	}
	p.newID()
	p.noteEntry(p.path)
	hashSize := hashSizeOf(p.common.userSettings())
	fresh := !p.copy.has("HEAD") && !p.copy.has("refs") && !p.copy.has("reftable") && !p.copy.has("packed-refs")
	if !fresh && !p.linked() && p.copy.hasFile("config") && hashSizeOf(settingsIn(p.copy.folder, "config")) != hashSize {
		if p.dropping {
			return p.seedAfresh()
		}
		return false, errors.New("the sandbox has made it anew with another kind of hash")
	}
	p.record.set(tableFacts, "hash", strconv.Itoa(hashSize))
	if err := p.fillCopy(fresh); err != nil {
		p.memory.forgetBase(p.path)
		return false, err
	}
	return true, nil
}

// fillCopy writes what git needs in order to take the copy for a git directory. The rest follows by the usual merges.
func (p *pair) fillCopy(fresh bool) error {
	files := map[string]string{markerFile: p.record.id() + "\n"}
	dirs := []string{"refs"}
	foreign := ""
	if p.foreign {
		foreign = "yes"
	}
	p.record.set(tableFacts, "foreign", foreign)
	if p.linked() {
		files["commondir"] = "../..\n"
		files["gitdir"] = p.user.line("gitdir") + "\n"
		if p.foreign {
			files["locked"] = "it lies outside the sandbox\n" // Otherwise git would prune the record.
		} else {
			files["gitdir"] = p.top + "/.git\n"
		}
	} else {
		dirs = append(dirs, "objects", "objects/pack", "objects/info", "hooks", "info")
		if !p.copy.hasFile("config") {
			files["config"] = FormatConfig(WithoutCredentials(p.userSettings()))
		}
	}
	for _, dir := range dirs {
		if !p.copy.hasDir(dir) {
			if err := firstError(p.copy.remove(dir), p.copy.mkdir(dir)); err != nil {
				return err
			}
		}
	}
	if !p.linked() {
		p.record.set(tableFacts, "shared", "")
		_, err := p.nameSharedStores()
		if err := firstError(err, p.writeAlternates()); err != nil {
			return err
		}
	}
	if err := p.supplyAll(); err != nil {
		return err
	}
	if fresh {
		if err := p.seedRefs(); err != nil {
			return err
		}
	}
	if !p.copy.has("HEAD") {
		files["HEAD"] = p.user.line("HEAD") + "\n"
	}
	for name, content := range files {
		if err := firstError(p.copy.removeAll(name), p.copy.write(name, content)); err != nil {
			return err
		}
	}
	if !fresh {
		return nil
	}
	refs, err := refsIn(p.copy.folder, p.hashSize())
	if err != nil {
		return err
	}
	return p.memory.saveRefsBase(p.record, refs.values)
}

// seedRefs copies the files that hold the refs, which is quicker than to carry the refs one by one.
func (p *pair) seedRefs() error {
	if p.user.has("reftable/tables.list") {
		return p.copy.write("reftable/tables.list", "")
	}
	if err := firstError(p.user.copyTree("refs", p.copy.folder), p.user.copyFile("packed-refs", p.copy.folder)); err != nil {
		return err
	}
	return p.seedLogs()
}

// dropLogs leaves the copy no line of a reflog that the user lacks. A reftable is emptied, and the merge fills it again.
func (p *pair) dropLogs() error {
	if p.copy.reftable {
		return p.copy.write("reftable/tables.list", "")
	}
	return firstError(p.copy.removeAll("logs"), p.seedLogs())
}

func (p *pair) seedLogs() error {
	return p.user.walk("logs", func(name string, st *unix.Stat_t) error {
		if !isFileStat(st) || path.Ext(name) == ".lock" {
			return nil
		}
		log, err := p.user.readTail(name, maxSeededLog)
		if isAbsent(err) {
			return nil
		} else if err != nil {
			return err
		}
		lines := splitLines(log)
		for i, line := range lines {
			lines[i] = withoutLogins(strings.TrimPrefix(name, "logs/"), line)
		}
		return p.copy.appendTo(name, joinLines(lines))
	})
}
