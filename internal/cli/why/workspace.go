package why

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// explainWorkspacePath explains a location in the sandbox's copy of the workspace. The typed argument is the path that
// the user asked about, before any symlink was followed.
func (ex *explainer) explainWorkspacePath(resolved location, typed string) error {
	rel := strings.TrimPrefix(strings.TrimPrefix(resolved.path, ex.Spec.Workspace), "/")
	if resolved.mount.Target != ex.Spec.Workspace || slices.Contains(strings.Split(rel, "/"), ".git") {
		ex.explainGitPath(resolved)
		return nil
	}
	info, err := os.Lstat(resolved.path)
	isDir := err == nil && info.IsDir()
	o := gate.Options{Host: ex.Host, Store: ex.Store, Root: ex.Spec.Workspace, GitDirs: ex.Spec.GitDirs, Guards: ex.Spec.Guards}
	why, err := gate.Explain(o, rel, isDir, strings.TrimPrefix(typed, ex.Spec.Workspace+"/"))
	if err != nil {
		return err
	}
	masked := why.Mask.At != "" && why.Mask.Exposed == ""
	protected := why.Protect.At != "" && why.Protect.Exposed == ""
	switch {
	case masked && why.Tracked:
		ex.decide(Masked, "git tracks it, so inside it has its committed content, and not your edits")
		ex.suggestLiftingGuard(modfile.Mask, why.Mask)
	case masked && why.Secret == secrets.Scrubbed:
		ex.decide(Masked, "inside it has stand-ins for its secrets, and a change to it goes to quarantine")
		ex.suggestLiftingGuard(modfile.Mask, why.Mask)
	case masked:
		ex.decide(Masked, "it is kept out, so inside it does not exist")
		ex.suggestLiftingGuard(modfile.Mask, why.Mask)
	case !resolved.mount.Writable:
		ex.explainStrict()
	case protected && why.Protect.Asked != "":
		ex.decide(Protected, "it can be read, but not changed")
		ex.suggestLiftingGuard(modfile.Protect, why.Protect)
	case protected:
		ex.decide(Protected, "it "+why.Protect.Reason+", so the sandbox's changes to it go to quarantine")
		ex.suggestLiftingGuard(modfile.Protect, why.Protect)
	default:
		ex.explainWritable(resolved.path, cmp.Or(why.Mask.Exposed, why.Protect.Exposed))
	}
	return nil
}

// explainStrict explains a path in a workspace that is read-only as a whole.
func (ex *explainer) explainStrict() {
	ex.decide(ReadOnly, "at level strict the whole workspace is read-only")
	ex.cite(modfile.Level, anySpec)
	ex.suggest("start with --level standard")
}

// explainGitPath explains a location in one of the workspace's git directories.
func (ex *explainer) explainGitPath(resolved location) {
	names := strings.Split(resolved.path, "/")
	canRunCode := slices.Contains(names, "hooks") || strings.HasPrefix(filepath.Base(resolved.path), "config")
	switch {
	case ex.Spec.Guards.Git == spec.GitHidden:
		ex.decide(Masked, "the repository is kept out, so inside it does not exist")
		ex.cite(modfile.GitMode, anySpec)
		ex.suggest("start with --git guarded")
	case !resolved.mount.Writable:
		ex.explainStrict()
	case canRunCode && ex.Spec.Guards.Git != spec.GitOpen:
		ex.decide(Protected, "the sandbox has its own copy, with no credentials; hooks never reach your repository, and settings only if they cannot run a program")
		ex.Rule, ex.Layer = "git's config and hooks", builtIn
		ex.suggest("start with --git open")
	default:
		ex.decide(Writable, "the sandbox has its own git directory, whose objects, refs and index land")
		ex.suggest("start with --level strict")
	}
}

// explainWritable explains a path that the sandbox can change. If an expose setting lifted a guard from it, exposedBy
// is that setting's pattern.
func (ex *explainer) explainWritable(path, exposedBy string) {
	ex.decide(Writable, "it is in the workspace, and no guard applies")
	switch {
	case exposedBy != "":
		ex.Reason = "it is in the workspace, and its guards are lifted"
		ex.cite(modfile.Expose, func(s *spec.Spec) bool { return slices.Contains(s.Guards.Expose, exposedBy) })
		ex.suggestRemovingCited()
	case path == ex.Spec.Workspace:
		ex.suggest("start with --level strict")
	default:
		ex.suggest(ex.guardChange("protect", path))
	}
}

// suggestLiftingGuard cites the setting or built-in rule that masks or protects a path, and suggests how to lift that
// guard.
func (ex *explainer) suggestLiftingGuard(key modfile.Key, why rules.Cause) {
	if why.Asked != "" {
		ex.cite(key, func(s *spec.Spec) bool {
			return slices.Contains(slices.Concat(s.Guards.Mask, s.Guards.Protect), why.Asked)
		})
		ex.suggestRemovingCited()
		return
	}
	ex.Rule, ex.Layer = "what git's config or a guarded link leads to", builtIn
	if why.BuiltIn != "" {
		ex.Rule = strings.TrimPrefix(string(key), "paths.") + " " + why.BuiltIn
	}
	ex.suggest(ex.guardChange("expose", filepath.Join(ex.Spec.Workspace, why.At)))
}

// guardChange suggests protecting or exposing path, both as a flag and as a line in paddock.mod. The flag's path is
// relative to the current directory, and the line's to the workspace's root.
func (ex *explainer) guardChange(word, path string) string {
	typed, _ := filepath.Rel(ex.Spec.Dir, path) // Both paths are absolute, so this cannot fail.
	return fmt.Sprintf("start with --%s %s, or write in paddock.mod: paths ( %s %q )",
		word, msg.Quote(typed), word, strings.TrimPrefix(path, ex.Spec.Workspace+"/"))
}
