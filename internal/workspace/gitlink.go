package workspace

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

const (
	// gitlinkCache starts the names of cacheSlots files in the state directory. Each has the gitlinks of an index of over largeIndex bytes.
	gitlinkCache = "gitlinks-"
	cacheSlots   = 16
	largeIndex   = 256 << 10
)

var errBadIndex = errors.New("not as git writes it")

// guardGitlinks guards the repositories that an index names. The sandbox can add any directory there,
// however deep, and `git status` on the host then runs git in it, with its config.
func (p *planner) guardGitlinks(gitDir, top string) {
	if top == "" || !p.writable(gitDir) || p.Guards.Git == spec.GitOpen || !p.first("gitlinks", gitDir, top) {
		return
	}
	if p.moves() && p.run.base.repos[gitDir] {
		defer turnOn(&p.linked)()
	}
	names := p.namesIn(gitDir+"/index", false)
	// In a split index, an entry with no name replaces one of the shared file's.
	all := slices.Contains(names, "")
	for _, file := range p.sharedIndexes(gitDir) {
		names = append(names, p.namesIn(gitDir+"/"+file, all)...)
	}
	for _, name := range names {
		if dir := p.plainDir(top + "/" + name); dir != "" && p.step() {
			p.guardRepo(dir)
		}
	}
}

// sharedIndexes lists the files in which a split index keeps most of its entries.
func (p *planner) sharedIndexes(gitDir string) (files []string) {
	for _, entry := range p.listAll(gitDir) {
		if strings.HasPrefix(entry.Name(), "sharedindex.") {
			files = append(files, entry.Name())
		}
	}
	return files
}

// namesIn returns the gitlinks in an index, or all its names. The sweep takes an index that could hide some.
func (p *planner) namesIn(index string, all bool) []string {
	names, err := p.readNames(index, all)
	if err == nil || errors.Is(err, fs.ErrNotExist) || !p.final {
		return names
	}
	if p.changed(p.lstat(index)) {
		p.take(index, nil, "cannot be checked for the repositories that it names")
	} else {
		p.run.reportOnce("%s could not be checked for the repositories that it names", p.show(index))
	}
	return names
}

func (p *planner) readNames(index string, all bool) (names []string, err error) {
	f, size, err := regular.Open(p.openFile, index, maxIndex)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	cache, stamp := "", ""
	if info, err := f.Stat(); err == nil && size > largeIndex && !all && settled(changeTime(info)) {
		cache = filepath.Join(p.stateDir, fmt.Sprint(gitlinkCache, sha256.Sum256([]byte(index))[0]%cacheSlots))
		stamp = fmt.Sprint(host.Stamp(index, info), changeTime(info).UnixNano(), "\x00")
		data, _ := os.ReadFile(cache)
		if rest, ok := bytes.CutPrefix(data, []byte(stamp)); ok && bytes.HasSuffix(rest, []byte("\n")) {
			names = strings.Split(string(rest), "\x00")
			return names[:len(names)-1], nil
		}
	}
	if p.gitlinksRead += size; p.gitlinksRead > maxIndex {
		return nil, regular.ErrTooLarge
	}
	// The wrong size of hash fails at the first entry, and costs less than the config of a new repository would to trust.
	err = errBadIndex
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		whole := readIndex(io.NewSectionReader(f, 0, size), hashSize, func(e indexEntry) bool {
			if all || e.gitlink {
				names = append(names, string(e.name))
				p.bytesRead += len(e.name)
			}
			return len(names) < maxSteps && p.bytesRead <= maxBytesRead
		})
		if whole {
			err = nil
		}
	}
	if err == nil && cache != "" {
		// Without the cache the next look is only slower.
		_ = regular.Cache(cache, stamp+strings.Join(append(names, "\n"), "\x00"))
	}
	return names, err
}
