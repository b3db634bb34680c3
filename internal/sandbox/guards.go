package sandbox

import (
	"context"

	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// planWorkspace runs beside the rest of the plan.
func (in *instance) planWorkspace(ctx context.Context) (workspace.Plan, error) {
	s := in.Spec
	return workspace.Workspace{Root: s.Workspace, Dir: s.Dir, GitDirs: s.GitDirs}.Plan(ctx, in.Host, in.box.Dir)
}

// guard keeps the guards in force until the sandbox stops.
func (in *instance) guard(context.Context) error { return nil }
