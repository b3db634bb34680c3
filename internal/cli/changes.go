package cli

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/checkpoint"
	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// A project is a workspace with its checkpoints, as diff, undo, restore and checkpoint need it.
type project struct {
	workspace.Workspace
	checkpoints *checkpoint.Store
	// gate has the sandbox that was named, or the directory's own, which need not exist.
	gate gate.Options
}

// project opens the workspace of a sandbox, with the masks of its settings and of an `up` that still holds.
// It first lands what killed runs have left, so that the caller sees it.
func (p place) project(ctx context.Context, name string) (project, error) {
	who, err := p.identify(name)
	if err != nil {
		return project{}, err
	}
	pr, request := project{Workspace: who.Workspace}, config.Request{Sandbox: name}
	box, err := p.store.Find(who.ID)
	if err == nil {
		request = supervisor.Request(box, supervisor.Use{})
	}
	c, err := p.load(request)
	if err != nil {
		return pr, err
	}
	if pr.Guards, err = c.GuardsAlone(); err != nil {
		return pr, err
	}
	if pr.checkpoints, err = checkpoint.Open(p.host, p.store, pr.Workspace); err != nil {
		return pr, err
	}
	if pr.gate, err = sandbox.IdleGate(p.host, p.store, box, pr.Root, ""); err != nil {
		return pr, err
	}
	if name != "" {
		pr.gate.Pick = " -s " + who.ID.String()
	}
	p.landLeftWork(ctx, pr.gate)
	return pr, nil
}

// landLeftWork lands what killed runs have left, in a pod, a volume or the sandbox's copy. What cannot be fetched is only warned of.
func (p place) landLeftWork(ctx context.Context, o gate.Options) {
	if o.Box.Dir != "" {
		notify(strings.Join(sandbox.Options{Host: p.host, Store: p.store, Box: o.Box}.TryRescue(ctx), "\n"))
	}
	notify(strings.Join(gate.Recover(ctx, o), "\n"))
}

// sandboxes lists those of the workspace that can be opened.
func (pr project) sandboxes() (own []store.Sandbox) {
	boxes, _ := pr.gate.Store.Sandboxes() // one that cannot be opened cannot have been started either
	for _, box := range boxes {
		if string(box.Record.Workspace) == pr.Root {
			own = append(own, box)
		}
	}
	return own
}

// quarantined returns the newest refused version of each path, from the sandbox's quarantine.
func (pr project) quarantined() (gate.Held, error) {
	files, err := gate.ListQuarantined(pr.gate)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return gate.Held{Files: files}, err
}

// find returns the checkpoint of that name, or the default. A run whose changes all went to quarantine has changed nothing,
// and yet it is the one that the user means.
func (pr project) find(name string) (checkpoint.Checkpoint, error) {
	found, err := pr.checkpoints.Find(name)
	if err != nil || name != "" {
		return found, err
	}
	all, err := pr.checkpoints.List()
	items, _ := quarantine.In(pr.gate.Box.Dir).List() // without them the usual default holds
	for _, c := range slices.Backward(all) {
		if c.ID <= found.ID || c.Reason == checkpoint.BeforeUndo {
			break
		} else if len(items) > 0 && !items[len(items)-1].Time.Before(c.Time) {
			return c, err
		}
	}
	return found, err
}
