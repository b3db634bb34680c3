package git

import (
	"slices"
	"strings"
	"time"
)

const (
	fetchHeadFile = "FETCH_HEAD"
	// pullTimeout is how long after its fetch a `git pull` of the user's may still have to read FETCH_HEAD.
	pullTimeout = time.Minute
)

// syncFetchHead carries FETCH_HEAD, and only between commands. `git pull` merges whatever that file names once its
// fetch is done, so neither side's pull may find the other's there.
func (p *pair) syncFetchHead() error {
	userChanged := p.user.stampOf(fetchHeadFile) != p.record.get(tableUserFiles, fetchHeadFile)
	copyChanged := p.copy.stampOf(fetchHeadFile) != p.record.get(tableCopyFiles, fetchHeadFile)
	var err error
	switch {
	case !userChanged && !copyChanged:
		return nil
	case !p.Boundary:
		p.Touch(p.key) // A pass is made at the boundary only if something is dirty.
		return nil
	case userChanged && !copyChanged, copyChanged && p.dropping:
		err = p.carryFetchHeadIn()
	case !p.Land:
		return nil
	case !userChanged:
		err = p.landFetchHead()
	}
	if err == nil {
		p.record.set(tableUserFiles, fetchHeadFile, p.user.stampOf(fetchHeadFile))
		p.record.set(tableCopyFiles, fetchHeadFile, p.copy.stampOf(fetchHeadFile))
	}
	return err
}

// readFetchHead returns the whole lines of a side's file without credentials, and the object that each names.
func (p *pair) readFetchHead(s *side) (lines, hashes []string) {
	content, _ := s.readTail(fetchHeadFile, maxConfigSize) // One that cannot be read names nothing.
	for _, line := range splitLines(content) {
		if hash, _, _ := strings.Cut(line, "\t"); isHexHash(hash, p.hashSize()) && !hasControl(strings.ReplaceAll(line, "\t", "")) {
			lines, hashes = append(lines, cutURLLogins(line)), append(hashes, hash)
		}
	}
	return lines, hashes
}

func (p *pair) carryFetchHeadIn() error {
	lines, hashes := p.readFetchHead(p.user)
	if len(lines) == 0 {
		return p.copy.removeAll(fetchHeadFile)
	}
	return firstError(p.common.supply(hashes), p.copy.write(fetchHeadFile, joinLines(lines)))
}

func (p *pair) landFetchHead() error {
	// Git empties the file when a fetch starts.
	if st, err := p.user.stat(fetchHeadFile); err == nil && (st.Size == 0 || time.Since(time.Unix(st.Mtim.Unix())) < pullTimeout) {
		return nil
	}
	lines, hashes := p.readFetchHead(p.copy)
	kinds, err := p.require(slices.Clone(hashes))
	if err != nil || len(lines) == 0 || slices.ContainsFunc(hashes, func(hash string) bool { return kinds[hash] == "" }) {
		return err
	}
	if err := p.noteCommits(hashes, ""); err != nil {
		return err
	}
	return p.user.writeIf(fetchHeadFile, joinLines(lines), func() bool {
		return p.user.stampOf(fetchHeadFile) == p.record.get(tableUserFiles, fetchHeadFile)
	})
}
