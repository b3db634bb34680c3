package git

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// CloneOptions say where a Clone is.
type CloneOptions struct {
	// Host runs the user's own git.
	Host host.Host
	// Top is the clone's worktree, and GitDir the common git directory of the user's repository.
	Top, GitDir string
	// Scratch is a private directory. It is emptied at the start and removed by Close.
	Scratch string
	// SharedDir is as in Options.
	SharedDir string
}

// A Clone is a repository that borrows the objects of one of the user's, as a ticket's folder does. All in it is hostile,
// so git never runs there. Its objects pass the checks of a Mirror into a private repository, and only those of a
// chosen commit go on from there to the user's.
type Clone struct {
	opts CloneOptions
	top  *folder
	refs *refStore
	// checked leads from the clone to the private repository, and users from the clone to the user's.
	checked, users *pair
	// ready says that the private repository is whole. refusals tell of the objects that it did not take.
	ready    bool
	refusals []string
}

// OpenClone reads a clone's refs. Git writes objects before the refs that name them, so the clone may be in use.
func OpenClone(ctx context.Context, opts CloneOptions) (*Clone, error) {
	c := &Clone{opts: opts}
	m := &Mirror{present: map[string]map[string]bool{}, said: map[string]bool{}}
	m.opts = Options{
		Host: opts.Host, Root: opts.Scratch, StateDir: opts.Scratch, SharedDir: opts.SharedDir,
		Notify: func(line string) { c.refusals = append(c.refusals, line) },
	}
	r, from := m.newRun(ctx, Pass{}, new(Result)), new(side)
	c.checked = &pair{run: r, path: opts.Scratch + "/.git", record: newRecord(), user: new(side), copy: from}
	c.users = &pair{run: r, path: opts.GitDir, record: newRecord(), user: new(side), copy: from}
	c.checked.common, c.users.common = c.checked, c.users
	if err := c.open(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Clone) open() (err error) {
	if err := os.RemoveAll(c.opts.Scratch); err != nil {
		return err
	}
	if c.users.user.folder, err = openResolved(c.opts.GitDir); err != nil {
		return err
	}
	c.checked.settings = c.users.userSettings()
	hashSize := hashSizeOf(c.checked.settings)
	c.checked.record.set(tableFacts, "hash", strconv.Itoa(hashSize))
	c.users.record.set(tableFacts, "hash", strconv.Itoa(hashSize))
	parent, err := openResolved(filepath.Dir(c.opts.Top))
	if err != nil {
		return err
	}
	defer parent.close()
	if c.top, err = parent.sub(filepath.Base(c.opts.Top), false); err != nil {
		return err
	}
	if c.users.copy.folder, err = c.top.sub(".git", false); err != nil {
		return err
	}
	c.refs, err = refsIn(c.users.copy.folder, hashSize)
	return err
}

// Close removes the private repository.
func (c *Clone) Close() {
	for _, dir := range []*folder{c.top, c.users.copy.folder, c.users.user.folder, c.checked.user.folder} {
		dir.close()
	}
	_ = os.RemoveAll(c.opts.Scratch) // The next OpenClone tries again.
}

// Tip returns the hash in a branch or another ref, or "". Nothing says yet that it names an object.
func (c *Clone) Tip(name string) string {
	value := c.refs.values[name]
	if target := SymrefTarget(value); target != "" {
		value = c.refs.values[target]
	}
	if !isHexHash(value, c.refs.hashSize) {
		return ""
	}
	return value
}

// HasStash reports whether the clone has a stash, even a damaged one.
func (c *Clone) HasStash() bool { return c.refs.values[stashRef] != "" }

// Branches returns the full names of the branches that have a Tip, in order.
func (c *Clone) Branches() []string {
	return slices.DeleteFunc(sortedKeys(c.refs.values), func(name string) bool {
		return !strings.HasPrefix(name, branchPrefix) || c.Tip(name) == ""
	})
}

// Checked returns the private git directory, in which git is safe. It has the clone's sound objects, and borrows the user's.
func (c *Clone) Checked() (gitDir string, err error) {
	p := c.checked
	if c.ready {
		return p.path, nil
	}
	if err := os.MkdirAll(p.path+"/refs", 0o700); err != nil {
		return "", err
	}
	p.user.close()
	if p.user.folder, err = openResolved(p.path); err != nil {
		return "", err
	}
	settings := formatSettings(p.hashSize())
	// With this, git looks at a file that is there in spite of the patterns.
	if isSparse(settingsIn(p.copy.folder, "config"), p.copy.folder) {
		settings = append(settings, Setting{"core.sparsecheckout", "true"})
	}
	var refs strings.Builder
	for _, name := range sortedKeys(c.refs.values) {
		if tip := c.Tip(name); tip != "" && IsRefName(name) {
			refs.WriteString(tip + " " + name + "\n")
		}
	}
	err = firstError(
		p.user.write("config", FormatConfig(settings)),
		p.user.write("HEAD", c.refs.values["HEAD"]+"\n"),
		p.user.write("packed-refs", refs.String()),
		p.user.write(alternatesFile, c.opts.GitDir+"/objects\n"),
		copyPlain(c.users.user.folder, p.user.folder, "shallow", excludeFile),
		copyPlain(p.copy.folder, p.user.folder, excludeFile),
	)
	if err == nil {
		err = firstError(p.landPacks(), p.landLoose())
	}
	c.ready = err == nil
	return p.path, err
}

// CheckedWithIndex is Checked with the clone's index too, so that git can compare the worktree with it.
func (c *Clone) CheckedWithIndex() (gitDir string, err error) {
	theirs, err := readIndexFile(c.checked.copy.folder, c.checked.hashSize())
	if err != nil {
		return "", err
	}
	if gitDir, err = c.Checked(); err != nil {
		return "", err
	}
	ours, err := readIndexFile(c.checked.user.folder, c.checked.hashSize())
	if err != nil {
		return "", err
	}
	return gitDir, ours.replace(theirs.with(nil, c.top), ours.HasTree)
}

// Land gives the user's repository a commit with all that it leads to, and the clone's files of Git LFS that match
// their hashes. It moves no ref. Unless that history is whole and well formed, no object of it lands.
func (c *Clone) Land(commit string) error {
	if _, err := c.Checked(); err != nil {
		return err
	}
	refs, err := refsIn(c.users.user.folder, c.users.hashSize())
	if err != nil {
		return err
	}
	known := refs.tips("")
	source := c.checked.objects()
	found, err := source.lookUp(append([]string{commit}, known...))
	if err != nil {
		return err
	}
	known = slices.DeleteFunc(known, func(hash string) bool { return found[hash].kind == "" })
	if found[commit].kind != "commit" || !source.connected([]string{commit}, known)[commit] {
		return c.incomplete(commit)
	}
	// What a partial clone lacks is left out here. The user's own store then says whether a remote has promised it.
	stem := c.opts.Scratch + "/commit"
	name, err := source.whole().run(revisions([]string{commit}, known), "pack-objects", "--revs", "-q", "--non-empty", "--missing=allow-any", "--delta-base-offset", stem)
	if err == nil && name != "" {
		err = c.landPack(stem+"-"+strings.TrimSpace(name)+".pack", commit, known)
	}
	if err != nil {
		return err
	}
	return c.LandLFS()
}

// LandLFS gives the user's repository the large files that it lacks, each checked against its name.
func (c *Clone) LandLFS() error { return c.users.landLFS() }

// NoteMove records that a branch of the user's is about to move to a commit that has landed. So the Mirror of their
// checkout does not take that work for theirs.
func (c *Clone) NoteMove(branch, old, commit string) (err error) {
	if c.users.refs, err = refsIn(c.users.user.folder, c.users.hashSize()); err != nil {
		return err
	}
	return c.users.noteProvenance([]refUpdate{{name: branch, old: old, new: commit}})
}

func (c *Clone) landPack(file, commit string, known []string) error {
	pack, err := os.Open(file)
	if err != nil {
		return err
	}
	defer pack.Close()
	return c.users.receivePack(nil, false, func(incoming *objectStore) error {
		// This is the check of fetch.fsckObjects, which also reads a .gitmodules whose content has landed earlier.
		if _, err := incoming.whole().run(pack, "index-pack", "--stdin", "--fsck-objects"); err != nil {
			return err
		}
		if !incoming.connected([]string{commit}, known)[commit] {
			return c.incomplete(commit)
		}
		return nil
	})
}

func (c *Clone) incomplete(commit string) error {
	err := fmt.Errorf("the commit %s did not land: %w", commit, errIncomplete)
	if len(c.refusals) > 0 {
		return fmt.Errorf("%w (%s)", err, c.refusals[0])
	}
	return err
}

// Borrow makes the new git directory at dir read the objects of the user's at gitDir. It also copies that one's list of
// shallow commits, its info/exclude and those of its hooks that are plain files.
func Borrow(gitDir, dir string) error {
	from, fromErr := openResolved(gitDir)
	defer from.close()
	to, toErr := openResolved(dir)
	defer to.close()
	if err := errors.Join(fromErr, toErr); err != nil {
		return err
	}
	hooks, err := from.list("hooks")
	names := []string{"shallow", excludeFile}
	for _, hook := range hooks[:min(len(hooks), maxSmallFiles)] {
		if !strings.HasSuffix(hook, ".sample") {
			names = append(names, "hooks/"+hook)
		}
	}
	return firstError(err, to.write(alternatesFile, gitDir+"/objects\n"), copyPlain(from, to, names...))
}

// copyPlain copies those of some small files that are regular ones.
func copyPlain(from, to *folder, names ...string) error {
	for _, name := range names {
		st, err := from.stat(name)
		if err != nil || !isFileStat(st) {
			continue
		}
		if st.Size > maxSmallFile {
			return from.wrap(name, safefs.ErrTooLarge)
		}
		if err := from.copyFile(name, to); err != nil {
			return err
		}
	}
	return nil
}
