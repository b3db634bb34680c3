package why

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const builtIn = "built in"

func (in *inquiry) path(ctx context.Context) error {
	mounts, err := in.Preview(ctx)
	if err != nil {
		return err
	}
	if !filepath.IsAbs(in.question.Target) && in.question.Target[0] != '~' {
		// Inside, the current directory has its real path.
		if dir, err := filepath.EvalSymlinks(in.question.Dir); err == nil {
			in.Target = dir + strings.TrimPrefix(in.Target, in.question.Dir)
		}
	}
	p, err := follow(mounts, in.Target)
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
	case m.Kind == layout.Bind && (m.Target == in.Spec.Workspace || slices.Contains(in.Spec.GitDirs, m.Target)):
		if err := in.inWorkspace(p, in.Target); err != nil {
			return err
		}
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
		in.Change = append(in.Change, "start with --share "+msg.Quote(p.path+":rw"))
	case slices.ContainsFunc(mounts, func(m layout.Mount) bool { return host.Within(p.path, m.Target) }):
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
		in.Change = append(in.Change, "start with --share "+msg.Quote(path))
	}
}
