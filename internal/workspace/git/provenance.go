package git

import (
	"path/filepath"
	"strings"
)

// Two logs in Options.SharedDir tell the user's work from a sandbox's. Each is written before what it describes lands.
const (
	// sandboxObjectsFile lists the commits that a sandbox brought in, and the blobs that it staged while they were in quarantine.
	sandboxObjectsFile = "git-sandbox-objects"
	// sandboxMovesFile has a row for each move of a branch: its name, its new value, and the last value that the user gave it.
	sandboxMovesFile = "git-sandbox-moves"
)

// branchMoves maps the name and the value of a branch, as a sandbox left it, to the user's last value, which may be "".
type branchMoves map[[2]string]string

func (m *Mirror) readMoves() (branchMoves, error) {
	data, err := readOwn(filepath.Join(m.opts.SharedDir, sandboxMovesFile))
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
func (m *Mirror) isFromSandbox(hashes ...string) bool {
	data, err := readOwn(filepath.Join(m.opts.SharedDir, sandboxObjectsFile))
	for _, hash := range hashes {
		if strings.Contains(data, hash) {
			return true
		}
	}
	return err != nil
}

func (m *Mirror) noteFromSandbox(hashes []string) error {
	if len(hashes) == 0 {
		return nil
	}
	return appendOwn(filepath.Join(m.opts.SharedDir, sandboxObjectsFile), []byte(joinLines(hashes)))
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
	return p.noteFromSandbox(commits)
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
			if moves, err = p.readMoves(); err != nil {
				return err
			}
		}
		onBranches = append(onBranches, u.new)
		rows = appendRow(rows, u.name, u.new, moves.userValue(u.name, u.old))
	}
	if err := firstError(p.noteCommits(onBranches, branchPrefix), p.noteCommits(others, "")); err != nil || len(rows) == 0 {
		return err
	}
	return appendOwn(filepath.Join(p.opts.SharedDir, sandboxMovesFile), rows)
}
