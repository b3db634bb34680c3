package agent

import (
	"bytes"
	"cmp"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// ConversationPatterns returns patterns, relative to the home, for the conversations and memory of all agents. No pattern
// matches a file of settings, hooks or credentials.
func ConversationPatterns(declared ...spec.Agent) []string {
	patterns := []string{sharedMemory}
	for _, p := range All(declared...) {
		patterns = append(patterns, p.conversations...)
	}
	return patterns
}

// SharedPatterns returns patterns for the agent's conversation files that other sandboxes of the same project can use.
// The caller fills in their placeholders with [PathScheme.Expand].
func (p Profile) SharedPatterns() []string {
	if p.memoryFile == "" {
		return append(p.sharedFiles, sharedMemory)
	}
	return p.sharedFiles
}

// A PathScheme gives the names under which agents store the files of one workspace. For example, it expands the
// pattern .claude/projects/<slug> to .claude/projects/-src-app for the workspace /src/app.
//
// A component of a pattern may begin with a placeholder: <slug> for the workspace's path, <checkout> for the path of
// its repository's main worktree, <name> for the last component of the workspace's path, or <dashed> for that path with
// hyphens for its slashes.
type PathScheme struct {
	Workspace string
	// GitDir is the repository's common git directory, if that lies outside the workspace.
	GitDir string
	// Name, if set, replaces <name>.
	Name string
}

// Checkout returns the main worktree of the workspace's repository.
func (scheme PathScheme) Checkout() string {
	if checkout, ok := strings.CutSuffix(scheme.GitDir, "/.git"); ok {
		return checkout
	}
	return scheme.Workspace
}

// Expand replaces the placeholders in a pattern. No replacement contains a slash.
func (scheme PathScheme) Expand(pattern string) string {
	words := strings.FieldsFunc(slug(strings.ToLower(filepath.Base(scheme.Workspace))), func(c rune) bool { return c == '-' })
	return strings.NewReplacer(
		"<slug>", slug(scheme.Workspace), "<checkout>", slug(scheme.Checkout()), "<name>", cmp.Or(scheme.Name, strings.Join(words, "-"), "project"),
		"<dashed>", strings.NewReplacer("/", "-", ":", "-", `\`, "-").Replace(scheme.Workspace),
	).Replace(pattern)
}

// slug replaces every character but ASCII letters and digits with a hyphen.
func slug(path string) string {
	return strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' {
			return c
		}
		return '-'
	}, path)
}

// Translate maps a path that matched pattern in this workspace to the corresponding path in another. The pattern must
// have no wildcard before its placeholder.
func (scheme PathScheme) Translate(pattern, path string, to PathScheme) string {
	head := pattern[:strings.IndexByte(pattern, '>')+1]
	return to.Expand(head) + strings.TrimPrefix(path, scheme.Expand(head))
}

// RewriteCwd changes the working directory in a JSON transcript to that of another workspace. An agent offers to resume
// only the conversations whose directory matches its own.
func (scheme PathScheme) RewriteCwd(transcript []byte, to PathScheme) []byte {
	if scheme.Workspace == to.Workspace {
		return transcript
	}
	field := func(dir, end string) []byte { return []byte(`"cwd":` + strings.TrimSuffix(quote(dir), `"`) + end) }
	for _, end := range []string{"/", `"`} {
		transcript = bytes.ReplaceAll(transcript, field(scheme.Workspace, end), field(to.Workspace, end))
	}
	return transcript
}
