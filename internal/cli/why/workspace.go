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

// inWorkspace explains a path in the sandbox's copy. typed is the path that was asked about, before any link was followed.
func (in *inquiry) inWorkspace(p place, typed string) error {
	rel := strings.TrimPrefix(strings.TrimPrefix(p.path, in.Spec.Workspace), "/")
	if p.mount.Target != in.Spec.Workspace || slices.Contains(strings.Split(rel, "/"), ".git") {
		in.inGitDirectory(p)
		return nil
	}
	info, err := os.Lstat(p.path)
	o := gate.Options{Host: in.Host, Store: in.Store, Root: in.Spec.Workspace, GitDirs: in.Spec.GitDirs, Guards: in.Spec.Guards}
	why, err := gate.Explain(o, rel, err == nil && info.IsDir(), strings.TrimPrefix(typed, in.Spec.Workspace+"/"))
	if err != nil {
		return err
	}
	masked, protected := why.Mask.At != "" && why.Mask.Exposed == "", why.Protect.At != "" && why.Protect.Exposed == ""
	switch {
	case masked && why.Tracked:
		in.Verdict, in.Reason = Masked, "git tracks it, so inside it has its committed content, and not your edits"
		in.lift(modfile.Mask, why.Mask)
	case masked && why.Secret == secrets.Scrubbed:
		in.Verdict, in.Reason = Masked, "inside it has stand-ins for its secrets, and a change to it goes to quarantine"
		in.lift(modfile.Mask, why.Mask)
	case masked:
		in.Verdict, in.Reason = Masked, "it is kept out, so inside it does not exist"
		in.lift(modfile.Mask, why.Mask)
	case !p.mount.Writable:
		in.strict()
	case protected && why.Protect.Asked != "":
		in.Verdict, in.Reason = Protected, "it can be read, but not changed"
		in.lift(modfile.Protect, why.Protect)
	case protected:
		in.Verdict, in.Reason = Protected, "it "+why.Protect.Reason+", so the sandbox's changes to it go to quarantine"
		in.lift(modfile.Protect, why.Protect)
	default:
		in.writable(p.path, cmp.Or(why.Mask.Exposed, why.Protect.Exposed))
	}
	return nil
}

func (in *inquiry) strict() {
	in.Verdict, in.Reason = ReadOnly, "at level strict the whole workspace is"
	in.cite(modfile.Level, func(*spec.Spec) bool { return true })
	in.Change = append(in.Change, "start with --level standard")
}

func (in *inquiry) inGitDirectory(p place) {
	names := strings.Split(p.path, "/")
	runs := slices.Contains(names, "hooks") || strings.HasPrefix(filepath.Base(p.path), "config")
	switch {
	case in.Spec.Guards.Git == spec.GitHidden:
		in.Verdict, in.Reason = Masked, "the repository is kept out, so inside it does not exist"
		in.cite(modfile.GitMode, func(*spec.Spec) bool { return true })
		in.Change = append(in.Change, "start with --git guarded")
	case !p.mount.Writable:
		in.strict()
	case runs && in.Spec.Guards.Git != spec.GitOpen:
		in.Verdict, in.Reason = Protected, "the sandbox has its own, with no credentials; no hook lands, and of the config only what runs nothing"
		in.Rule, in.Layer = "git's config and hooks", builtIn
		in.Change = append(in.Change, "start with --git open")
	default:
		in.Verdict, in.Reason = Writable, "the sandbox has its own git directory, whose objects, refs and index land"
		in.Change = append(in.Change, "start with --level strict")
	}
}

func (in *inquiry) writable(path, exposedBy string) {
	in.Verdict, in.Reason = Writable, "it is in the workspace, and no guard applies"
	switch {
	case exposedBy != "":
		in.Reason = "it is in the workspace, and its guards are lifted"
		in.cite(modfile.Expose, func(s *spec.Spec) bool { return slices.Contains(s.Guards.Expose, exposedBy) })
		in.undoCited()
	case path == in.Spec.Workspace:
		in.Change = append(in.Change, "start with --level strict")
	default:
		in.Change = append(in.Change, in.guardChange("protect", path))
	}
}

// lift names what asks for a guard, and how to be rid of it.
func (in *inquiry) lift(key modfile.Key, why rules.Cause) {
	if why.Asked != "" {
		in.cite(key, func(s *spec.Spec) bool {
			return slices.Contains(slices.Concat(s.Guards.Mask, s.Guards.Protect), why.Asked)
		})
		in.undoCited()
		return
	}
	in.Rule, in.Layer = "what git's config or a guarded link leads to", builtIn
	if why.BuiltIn != "" {
		in.Rule = strings.TrimPrefix(string(key), "paths.") + " " + why.BuiltIn
	}
	in.Change = append(in.Change, in.guardChange("expose", filepath.Join(in.Spec.Workspace, why.At)))
}

// guardChange gives the flag, whose path starts at the current directory, and the line, whose path starts at the top.
func (in *inquiry) guardChange(word, path string) string {
	typed, _ := filepath.Rel(in.Spec.Dir, path) // both are absolute
	return fmt.Sprintf("start with --%s %s, or write in paddock.mod: paths ( %s %q )",
		word, msg.Quote(typed), word, strings.TrimPrefix(path, in.Spec.Workspace+"/"))
}
