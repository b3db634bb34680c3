package git

import (
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"strings"
)

// A provenance is a directory with two logs, which tell the user's work in one repository from a sandbox's.
// Each is written before what it describes lands.
type provenance string

// provenanceOf takes the real path of a common git directory. So all its worktrees and tickets share the logs, as they do its branches.
func (m *Mirror) provenanceOf(common string) provenance {
	key := sha256.Sum256([]byte(common))
	return provenance(filepath.Join(m.opts.SharedDir, hex.EncodeToString(key[:16])))
}

func (p *pair) provenance() provenance { return p.provenanceOf(p.common.path) }

func (v provenance) file(name string) string { return filepath.Join(string(v), name) }

// stamp changes when either log does.
func (v provenance) stamp() string {
	return fileStamp(v.file(sandboxObjectsFile)) + " " + fileStamp(v.file(sandboxMovesFile))
}

const (
	// sandboxObjectsFile lists the commits that a sandbox brought in, and the blobs that it staged while the user's file was another.
	sandboxObjectsFile = "sandbox-objects"
	// sandboxMovesFile has a row for each move of a branch: its name, its new value, and the last value that the user gave it.
	sandboxMovesFile = "sandbox-moves"
)

// branchMoves maps the name and the value of a branch, as a sandbox left it, to the user's last value, which may be "".
type branchMoves map[[2]string]string

func (v provenance) readMoves() (branchMoves, error) {
	data, err := readOwn(v.file(sandboxMovesFile))
	moves := branchMoves{}
	for row := range parseRows(data, 3) {
		moves[[2]string{row[0], row[1]}] = row[2]
	}
	return moves, err
}

// userValue returns the last value that the user gave a branch.
func (moves branchMoves) userValue(name, value string) string {
	if earlier, moved := moves[[2]string{name, value}]; moved {
		return earlier
	}
	return value
}

// isFromSandbox reports whether any of some objects came from a sandbox, or that cannot be told.
func (v provenance) isFromSandbox(hashes ...string) bool {
	data, err := readOwn(v.file(sandboxObjectsFile))
	for _, hash := range hashes {
		if strings.Contains(data, hash) {
			return true
		}
	}
	return err != nil
}

func (v provenance) noteFromSandbox(hashes []string) error {
	if len(hashes) == 0 {
		return nil
	}
	return appendOwn(v.file(sandboxObjectsFile), []byte(joinLines(hashes)))
}

// maxTipLookups bounds the search for staged blobs on the user's branches. Beyond it, they count as the sandbox's.
const maxTipLookups = 100_000

// userBranchTips returns the commits to which the user last set their branches.
func (v provenance) userBranchTips(refs *refStore) ([]string, error) {
	moves, err := v.readMoves()
	var tips []string
	for name, value := range refs.values {
		if tip := moves.userValue(name, value); strings.HasPrefix(name, branchPrefix) && isHexHash(tip, refs.hashSize) {
			tips = append(tips, tip)
		}
	}
	slices.Sort(tips)
	return slices.Compact(tips), err
}

// noteUnseenBlobs records the outward blobs that the user has neither in their file nor on a branch. Their next commit
// takes such a blob along unseen, which must not make it theirs.
func (m *indexMerge) noteUnseenBlobs() error {
	unseen := slices.DeleteFunc(slices.Clone(m.outward), func(c entryChange) bool {
		return len(c.new) == 0 || m.record.get(tableBehind, c.name) == "" || hasControl(c.name)
	})
	if len(unseen) == 0 {
		return nil
	}
	refs, err := m.common.userRefs()
	if err != nil {
		return err
	}
	tips, err := m.provenance().userBranchTips(refs)
	if err != nil {
		return err
	}
	tips = tips[:min(len(tips), maxTipLookups/len(unseen))]
	var names, blobs []string
	for _, c := range unseen {
		for _, tip := range tips {
			names = append(names, tip+":"+c.name)
		}
	}
	found, err := m.objects().lookUp(names)
	for _, c := range unseen {
		hash := hex.EncodeToString([]byte(c.new[0].Hash))
		if !slices.ContainsFunc(tips, func(tip string) bool { return found[tip+":"+c.name].hash == hash }) {
			blobs = append(blobs, hash)
		}
	}
	return firstError(err, m.provenance().noteFromSandbox(blobs))
}

// noteCommits records the commits that hashes lead to, and that the user's refs with a prefix do not.
func (p *pair) noteCommits(hashes []string, prefix string) error {
	known, err := p.userTips(prefix)
	if err != nil {
		return err
	}
	commits, err := p.objects().commits(hashes, known)
	if err != nil {
		return err
	}
	return p.provenance().noteFromSandbox(commits)
}

// noteProvenance records what some outward updates bring in. A commit that the user had only fetched counts as the
// sandbox's once the sandbox puts it on a branch.
func (p *pair) noteProvenance(updates []refUpdate) error {
	var onBranches, others []string
	var moves branchMoves
	var rows []byte
	for _, u := range updates {
		for _, line := range u.log {
			others = append(others, logHashes(line)...)
		}
		if !strings.HasPrefix(u.name, branchPrefix) || len(u.hashes()) == 0 {
			others = append(others, u.hashes()...)
			continue
		}
		if moves == nil {
			var err error
			if moves, err = p.provenance().readMoves(); err != nil {
				return err
			}
		}
		onBranches = append(onBranches, u.new)
		rows = appendRow(rows, u.name, u.new, moves.userValue(u.name, u.old))
	}
	if err := firstError(p.noteCommits(onBranches, branchPrefix), p.noteCommits(others, "")); err != nil || len(rows) == 0 {
		return err
	}
	return appendOwn(p.provenance().file(sandboxMovesFile), rows)
}
