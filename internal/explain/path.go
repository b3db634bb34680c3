package explain

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/modfile"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

const builtIn = "built in"

func (in *inquiry) path(ctx context.Context) error {
	preview, err := in.Preview(ctx)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(in.question.Target) && in.question.Target[0] != '~' {
		// Inside, the current directory has its real path.
		if dir, err := filepath.EvalSymlinks(in.question.Dir); err == nil {
			in.Target = dir + strings.TrimPrefix(in.Target, in.question.Dir)
		}
	}
	p, err := follow(preview.Mounts, in.Target)
	if err != nil {
		return err
	}
	if in.Target = filepath.Clean(in.Target); p.path != in.Target {
		in.note("inside, it leads to " + p.path)
	}
	m := p.mount
	within := func(dirs ...string) bool {
		return slices.ContainsFunc(dirs, func(dir string) bool { return host.Within(dir, p.path) })
	}
	shared := func(s *spec.Spec) bool {
		return slices.ContainsFunc(s.Shares, func(share spec.Share) bool { return share.Guest == m.Target })
	}
	copied := func(s *spec.Spec) bool {
		return slices.ContainsFunc(s.Files, func(f spec.File) bool { return f.Guest == p.path })
	}
	switch {
	case m.Watched:
		in.inWorkspace(preview, p)
	case p.guard == layout.Mask:
		in.Verdict, in.Reason = Masked, "it is empty inside: it may hold credentials, or is paddock's own"
	case copied(in.Spec):
		in.Verdict, in.Reason = Copied, "it is a copy of a file of yours, and changes to it are gone with the run"
		in.cite(modfile.Copy, copied)
		in.undoCited()
	case shared(in.Spec):
		access := map[bool]string{false: "read-only", true: "writable"}[m.Writable]
		in.Verdict, in.Reason = Shared, "it is your "+m.Source+p.path[len(m.Target):]+", "+access
		in.cite(modfile.Share, shared)
		in.undoCited()
	case m.Kind == layout.File && within(in.Spec.Workspace):
		in.Verdict, in.Reason = Protected, "it is read-only, and holds other content inside: for a tracked secret, what git has staged"
		in.lift(preview.Grounds(p.path), p.path)
	case m.Kind == layout.File && p.exists:
		in.Verdict, in.Reason = ReadOnly, "paddock writes it for the sandbox, in place of any that your machine has"
	case m.Private:
		in.Verdict, in.Reason = Private, "the sandbox has a home of its own, which lasts; yours is not there"
		in.offerShare(p.path)
	case m.Kind == layout.Tmpfs || within("/proc", "/sys", "/dev"):
		in.Verdict, in.Reason = Private, "the sandbox has its own, which is gone with the run"
	case in.Spec.OnImage() && (m.Kind == "" || m.Kind == layout.Append):
		in.Verdict, in.Reason = Private, "the system inside is an image's; yours is not there"
		in.offerShare(p.path)
	case m.Kind == layout.Bind && p.exists:
		in.Verdict, in.Reason = ReadOnly, "it is part of the system or of a toolchain ("+m.Target+")"
		in.Change = append(in.Change, "start with --share "+text.Quote(p.path+":rw"))
	case slices.ContainsFunc(preview.Mounts, func(m layout.Mount) bool { return host.Within(p.path, m.Target) }):
		in.Verdict, in.Reason = ReadOnly, "inside, it holds only the way to what is shown below it"
	case m.Kind == layout.Bind:
		in.Verdict, in.Reason = Absent, "it does not exist, and "+m.Target+" is read-only"
	default:
		in.Verdict, in.Reason = Absent, "it is not in the workspace, the system, a toolchain or a share"
		in.offerShare(p.path)
	}
	for _, share := range in.Spec.Shares {
		if share.Guest != share.Host && host.Within(share.Host, p.path) {
			in.note("yours is shared at " + share.Guest + p.path[len(share.Host):])
		}
	}
	return nil
}

func (in *inquiry) offerShare(path string) {
	if path != in.Host.RealHome && !slices.ContainsFunc(in.Store.Dirs(), func(dir string) bool { return host.Within(dir, path) }) {
		in.Change = append(in.Change, "start with --share "+text.Quote(path))
	}
}

func (in *inquiry) inWorkspace(preview sandbox.Preview, p place) {
	why := preview.Grounds(p.path)
	if why.Guard == "" && p.guard != "" {
		why = preview.Grounds(in.Target) // a pattern's link gives its guard to what it leads to
	}
	applies := why.Guard != "" && why.Exposed == "" && !why.Unscanned
	switch {
	case p.guard == layout.Mask:
		in.Verdict, in.Reason = Masked, "it is there, but empty and read-only"
		in.lift(why, p.covered)
	case p.guard == layout.Protect:
		in.Verdict, in.Reason = Protected, "it can be read, but not changed"
		if why.Guard == layout.Mask {
			in.note("it is not masked, because git tracks it")
		}
		in.lift(why, p.covered)
	case !p.mount.Writable:
		in.Verdict, in.Reason = ReadOnly, "at level strict the whole workspace is"
		in.cite(modfile.Level, func(*spec.Spec) bool { return true })
		in.Change = append(in.Change, "start with --level standard")
	case applies && !locate(preview.Mounts, why.At).exists:
		in.Verdict, in.Reason = Masked, "it does not exist, and would be empty and read-only if it did"
		if why.Quarantined {
			in.Verdict, in.Reason = Protected, "it does not exist, and would be quarantined if it appeared during a run"
		} else if why.Guard == layout.Protect {
			in.Verdict, in.Reason = Protected, "it does not exist, and would become read-only if it appeared during a run"
		}
		in.lift(why, why.At)
	default:
		in.writable(why, p.path)
	}
}

func (in *inquiry) writable(why workspace.Grounds, path string) {
	in.Verdict, in.Reason = Writable, "it is in the workspace, and no guard applies"
	if why.Exposed != "" {
		in.Reason = "it is in the workspace, and its guards are lifted"
		in.cite(modfile.Expose, func(s *spec.Spec) bool { return slices.Contains(s.Guards.Expose, why.Exposed) })
		in.undoCited()
		return
	} else if why.Unscanned {
		in.note("the pattern " + why.Asked + why.BuiltIn + " is not looked for that deep, nor in dependency folders")
	}
	if path == in.Spec.Workspace || !host.Within(in.Spec.Workspace, path) {
		in.Change = append(in.Change, "start with --level strict")
	} else {
		in.Change = append(in.Change, in.guardChange("protect", path))
	}
}

// lift names what asks for the guard on a covered path, and how to be rid of it.
func (in *inquiry) lift(why workspace.Grounds, covered string) {
	inGit := !host.Within(in.Spec.Workspace, covered) || slices.Contains(strings.Split(covered[len(in.Spec.Workspace):], "/"), ".git")
	switch {
	case why.Asked != "":
		key := map[layout.Guard]modfile.Key{layout.Mask: modfile.Mask, layout.Protect: modfile.Protect}[why.Guard]
		in.cite(key, func(s *spec.Spec) bool {
			return slices.Contains(slices.Concat(s.Guards.Mask, s.Guards.Protect), why.Asked)
		})
		in.undoCited()
	case why.BuiltIn != "":
		in.Rule, in.Layer = fmt.Sprint(why.Guard, " ", why.BuiltIn), builtIn
		in.Change = append(in.Change, in.guardChange("expose", covered))
	case inGit && in.Spec.Guards.Git == spec.GitHidden:
		in.cite(modfile.GitMode, func(*spec.Spec) bool { return true })
		in.Change = append(in.Change, "start with --git guarded")
	case inGit:
		in.Rule, in.Layer = "git's config and hooks", builtIn
		in.Change = append(in.Change, "start with --git open")
	default:
		in.Rule, in.Layer = "what git's config or a guarded link leads to", builtIn
		in.Change = append(in.Change, in.guardChange("expose", covered))
	}
}

// guardChange gives the flag, whose path starts at the current directory, and the line, whose path starts at the top.
func (in *inquiry) guardChange(word, path string) string {
	typed, _ := filepath.Rel(in.Spec.Dir, path) // both are absolute
	return fmt.Sprintf("start with --%s %s, or write in paddock.mod: paths ( %s %q )",
		word, text.Quote(typed), word, strings.TrimPrefix(path, in.Spec.Workspace+"/"))
}
