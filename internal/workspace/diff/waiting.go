package diff

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
)

// Waiting returns the changes that have not landed in the workspace at root. If paths are given, it returns only the
// changes under them, and no refs.
func Waiting(root string, held gate.Held, paths []string) (Changes, error) {
	var changes checkpoint.Changes
	reasons := map[string]string{}
	for _, change := range held.Files {
		asked := slices.ContainsFunc(paths, func(path string) bool { return safefs.Under(path, change.Path) })
		if len(paths) > 0 && !asked {
			continue
		}
		file := checkpoint.File{Path: change.Path, Old: checkpoint.Describe(change.Old), New: checkpoint.Describe(change.New)}
		if change.Bulk != "" && !slices.ContainsFunc(paths, func(path string) bool { return safefs.Under(change.Bulk, path) }) {
			// A lent directory that was moved or removed is listed as itself.
			existedBefore := gitMode(file.Old) != "" || change.Bulk == change.Path && file.New.Kind == checkpoint.Absent
			existsAfter := gitMode(file.New) != ""
			checkpoint.BulkAt(&changes.Bulk, change.Bulk).Count(existedBefore, existsAfter)
			continue
		}
		changes.Files = append(changes.Files, file)
		reasons[change.Path] = change.Reason
	}
	for _, ref := range held.Refs {
		if len(paths) == 0 {
			changes.Refs = append(changes.Refs, checkpoint.Ref(ref))
		}
	}
	rootDir, err := os.OpenRoot(root + "/.")
	if err != nil {
		return Changes{}, err
	}
	defer rootDir.Close()
	result := newChanges(changes, root, rootDir)
	for _, file := range result.Files {
		file.Reason = cmp.Or(reasons[file.Path], file.Reason)
	}
	result.sort()
	return result, nil
}

// DropPlan returns escaped lines that say what dropping the changes would throw away.
func (c Changes) DropPlan() (lines []string) {
	const limit = 25
	for _, f := range c.Files {
		lines = append(lines, fmt.Sprintf("%s (%s)", f.Path, f.Status))
	}
	if len(lines) > limit {
		lines = append(lines[:limit], fmt.Sprintf("and %d more", len(lines)-limit))
	}
	for _, dir := range c.Directories {
		lines = append(lines, dir.Path+"/ ("+dir.String()+")")
	}
	for _, ref := range c.Refs[:min(len(c.Refs), limit)] {
		lines = append(lines, ref.describe())
	}
	for i, line := range lines {
		lines[i] = "drop     " + msg.Escape(line)
	}
	return lines
}
