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

const (
	// provenanceKeyFile, in a common git directory of the user's, names its provenance. It goes wherever that is moved or copied.
	provenanceKeyFile = "paddock-provenance"
	provenanceKeySize = 16
)

// provenanceOf takes the real path of a common git directory. So all its worktrees and tickets share the logs, as they do its branches.
// One that has no key yet goes by its path.
func (m *Mirror) provenanceOf(common string) provenance {
	dir, _ := openFolder(common) // a nil folder has no key
	defer dir.close()
	key := dir.line(provenanceKeyFile)
	if !isHexHash(key, provenanceKeySize) {
		sum := sha256.Sum256([]byte(common))
		key = hex.EncodeToString(sum[:provenanceKeySize])
	}
	return provenance(filepath.Join(m.opts.SharedDir, key))
}

func (p *pair) provenance() provenance { return p.provenanceOf(p.common.path) }

// appendProvenance adds rows to one of the logs, once the repository has the key to them.
func (p *pair) appendProvenance(log string, rows []byte) error {
	v := p.provenance()
	key := filepath.Base(string(v))
	if p.common.user.line(provenanceKeyFile) != key {
		if err := p.common.user.write(provenanceKeyFile, key+"\n"); err != nil {
			return err
		}
	}
	return appendOwn(v.file(log), rows)
}

func (v provenance) file(name string) string { return filepath.Join(string(v), name) }

// stamp changes when either log does.
func (v provenance) stamp() string {
	return fileStamp(v.file(sandboxObjectsFile)) + " " + fileStamp(v.file(sandboxMovesFile))
}

const (
	// sandboxObjectsFile lists the commits that a sandbox brought in, and the blobs that it staged or committed unseen by the user.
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

func (p *pair) noteFromSandbox(hashes []string) error {
	if len(hashes) == 0 {
		return nil
	}
	return p.appendProvenance(sandboxObjectsFile, []byte(joinLines(hashes)))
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
	var blobs []placedBlob
	for _, c := range unseen {
		blobs = append(blobs, placedBlob{c.name, hex.EncodeToString([]byte(c.new[0].Hash))})
	}
	return m.noteUnlessOnBranch(blobs)
}

// A placedBlob is a blob at a path of the worktree.
type placedBlob struct{ name, hash string }

// noteUnlessOnBranch records those blobs that no branch of the user's has at their path.
func (p *pair) noteUnlessOnBranch(blobs []placedBlob) error {
	if len(blobs) == 0 {
		return nil
	}
	refs, err := p.common.userRefs()
	if err != nil {
		return err
	}
	tips, err := p.provenance().userBranchTips(refs)
	if err != nil {
		return err
	}
	tips = tips[:min(len(tips), maxTipLookups/len(blobs))]
	var names, hashes []string
	for _, b := range blobs {
		for _, tip := range tips {
			names = append(names, tip+":"+b.name)
		}
	}
	found, err := p.objects().lookUp(names)
	for _, b := range blobs {
		if !slices.ContainsFunc(tips, func(tip string) bool { return found[tip+":"+b.name].hash == b.hash }) {
			hashes = append(hashes, b.hash)
		}
	}
	return firstError(err, p.noteFromSandbox(hashes))
}

// noteProtectedBlobs records what some commits put at protected paths, where the user's file is another. With `git reset`
// and `git commit --amend`, the user can make such a commit theirs and never see the file.
func (p *pair) noteProtectedBlobs(commits []string) error {
	// A repository that a sandbox has made may be a clone with a long history, and none of it is the user's.
	if len(commits) == 0 || p.opts.IsProtected == nil || p.common.record.get(tableFacts, "made") != "" {
		return nil
	}
	// It fails where a partial clone lacks a tree. The user then lacks it too.
	out, _, _ := p.objects().output(strings.NewReader(joinLines(commits)),
		"diff-tree", "--stdin", "-r", "-z", "-c", "--root", "--no-renames", "--no-commit-id")
	var blobs []placedBlob
	// Each change is two fields: modes, hashes and a status, and then the path.
	for change := range slices.Chunk(strings.Split(out, "\x00"), 2) {
		words := strings.Fields(change[0])
		if len(change) < 2 || len(words) < 2 || hasControl(change[1]) || !p.opts.IsProtected(p.topPrefix()+change[1]) {
			continue
		}
		b := placedBlob{change[1], words[len(words)-2]}
		users, _ := hashFile(p.roots[userSide], p.topPrefix()+b.name, p.hashSize())
		if hex.EncodeToString([]byte(users)) != b.hash && strings.Trim(b.hash, "0") != "" {
			blobs = append(blobs, b)
		}
	}
	return firstError(p.ctx.Err(), p.noteUnlessOnBranch(blobs))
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
	return firstError(p.noteProtectedBlobs(commits), p.noteFromSandbox(commits))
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
	return p.appendProvenance(sandboxMovesFile, rows)
}
