package sandbox

import (
	"context"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/link"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

func (in *instance) workspace() workspace.Workspace {
	s := in.Spec
	w := workspace.Workspace{
		Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs, Folders: s.Folders, Guards: s.Guards, ReadOnly: s.Level == spec.Strict, Nested: s.Nested && s.Wall != spec.VM,
		Observe: in.observeGuard,
	}
	w.Frozen = w.ReadOnly && !slices.ContainsFunc(s.Shares, func(share spec.Share) bool {
		return share.Writable && host.Within(s.Workspace, share.Host)
	})
	return w
}

// planWorkspace runs beside the rest of the plan.
func (in *instance) planWorkspace(ctx context.Context) (workspace.Plan, error) {
	plan, err := in.workspace().Guard(ctx, in.Host, in.Box.Dir)
	in.cleanups = append(in.cleanups, func() (err error) {
		// With no guard the start has failed, but it may have swept up after a crash.
		reports := plan.Notices
		if plan.Guard != nil {
			reports, err = plan.Guard.Close()
		}
		in.reports = append(in.reports, reports...)
		return err
	})
	return plan, err
}

// closing ends the whole sandbox when its guards fail, or it would take the next command unguarded.
type closing struct{ *link.Client }

func (c closing) Shutdown(context.Context) error { return c.Close() }

// guard keeps the guards in force until the sandbox stops.
func (in *instance) guard(ctx context.Context) error {
	g := in.plan.workspace.Guard
	if m := in.machine(); m != nil {
		g.Watch(ctx, outside{m})
		in.beforeDestroy = append(in.beforeDestroy, func() { g.Stop(m.Destroy(true) == nil) })
		return in.log.Opened()
	}
	var box workspace.Sandbox = in.client
	if in.lasting {
		box = closing{in.client}
	}
	if in.copies != nil {
		box = guarding{box, in.copies.Replica}
	}
	g.Watch(ctx, box)
	in.beforeDestroy = append(in.beforeDestroy, func() {
		// After a shutdown that failed the link is closed, and this fails at once.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownPatience)
		defer cancel()
		g.Stop(in.client.Shutdown(ctx) == nil)
	})
	return in.log.Opened()
}
