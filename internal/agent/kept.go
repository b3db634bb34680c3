package agent

import (
	"bytes"
	"cmp"
	"path/filepath"
	"strings"
)

// Conversations returns patterns, relative to the home, for all that the agents record and remember.
// None is for a file of settings, hooks or credentials.
func Conversations() []string {
	patterns := []string{sharedMemory}
	for _, p := range All() {
		patterns = append(patterns, p.conversations...)
	}
	return patterns
}

// Shared returns patterns for the files among the Conversations that the project's other sandboxes can use.
// A Filing fills them in.
func (p Profile) Shared() []string {
	if p.memoryFile == "" {
		return append(p.shared, sharedMemory)
	}
	return p.shared
}

// A Filing says under what names the agents file the things of one workspace. In a pattern, a part may begin
// with <slug> for the workspace's path, <checkout> for that of its repository's main worktree, or <name> for its last part.
type Filing struct {
	Workspace string
	// GitDir is the repository's common git directory, if that lies outside the workspace.
	GitDir string
}

// Fill puts the names into a pattern. None of them holds a wildcard or a slash.
func (f Filing) Fill(pattern string) string {
	checkout, ok := strings.CutSuffix(f.GitDir, "/.git")
	if !ok {
		checkout = f.Workspace
	}
	words := strings.FieldsFunc(slug(strings.ToLower(filepath.Base(f.Workspace))), func(c rune) bool { return c == '-' })
	return strings.NewReplacer(
		"<slug>", slug(f.Workspace), "<checkout>", slug(checkout), "<name>", cmp.Or(strings.Join(words, "-"), "project"),
	).Replace(pattern)
}

func slug(path string) string {
	return strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' {
			return c
		}
		return '-'
	}, path)
}

// Move returns where another workspace has the file that matched pattern in this one. No wildcard comes before a name.
func (f Filing) Move(pattern, path string, to Filing) string {
	head := pattern[:strings.IndexByte(pattern, '>')+1]
	return to.Fill(head) + strings.TrimPrefix(path, f.Fill(head))
}

// Rewrite moves the working directory that a transcript in JSON records, by which an agent picks those that it offers.
func (f Filing) Rewrite(transcript []byte, to Filing) []byte {
	if f.Workspace == to.Workspace {
		return transcript
	}
	field := func(dir, end string) []byte { return []byte(`"cwd":` + strings.TrimSuffix(quote(dir), `"`) + end) }
	for _, end := range []string{"/", `"`} {
		transcript = bytes.ReplaceAll(transcript, field(f.Workspace, end), field(to.Workspace, end))
	}
	return transcript
}
