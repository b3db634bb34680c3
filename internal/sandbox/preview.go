package sandbox

import (
	"context"
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/ca"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/store"
	"github.com/paddock-sandbox/paddock/internal/workspace"
)

// A Preview is the file tree that a start would build now.
type Preview struct {
	Mounts []layout.Mount
	// Grounds explains the guard of a real path in the workspace.
	Grounds func(path string) workspace.Grounds
	// Covers are the guards in the workspace.
	Covers []layout.Cover
}

// Preview makes a start's plan, for a scratch sandbox, and starts nothing. It needs no Box.
func (o Options) Preview(ctx context.Context) (Preview, error) {
	dir, err := os.MkdirTemp(o.Store.Cache, "preview-")
	if err != nil {
		return Preview{}, err
	}
	defer os.RemoveAll(dir)
	o.Box = store.Sandbox{Dir: dir}
	o.Host.Untrusted = append(o.Spec.Writable(), o.Store.State)
	// Its cleanups are left out: their sweep would quarantine what the user made meanwhile.
	in := &instance{Options: o}
	if in.authority, err = ca.Open(filepath.Join(dir, ca.DirName)); err != nil {
		return Preview{}, err
	}
	p, err := in.makePlan(ctx)
	if err != nil {
		return Preview{}, err
	}
	return Preview{p.mounts, p.workspace.Guard.Explain, p.workspace.Mounts[0].Covers}, nil
}
