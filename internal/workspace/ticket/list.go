package ticket

import (
	"context"
	"fmt"

	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A State describes one folder of a ticket.
type State struct {
	Name   string `json:"name"`
	Path   string `json:"path"`
	Origin string `json:"origin"`
	Branch string `json:"branch"`
	Base   string `json:"base"`
	// Ahead and Behind count commits against the base as it was last fetched.
	Ahead  int `json:"ahead"`
	Behind int `json:"behind"`
	// Unsaved lists what would be lost if the folder were removed.
	Unsaved []string `json:"unsaved"`
}

// List syncs each folder, as Sync does, and returns its state.
func List(ctx context.Context, h host.Host, box *store.Sandbox) ([]State, error) {
	locked, err := lockTicket(h, box)
	if err != nil {
		return nil, err
	}
	defer locked.unlock()
	var states []State
	for _, repo := range locked.repos() {
		state := State{Name: repo.Name, Path: repo.Worktree, Origin: repo.Origin, Branch: repo.Branch, Base: repo.Base}
		state.Unsaved = locked.findUnsaved(ctx, repo)
		userRepo := userRepository(locked.host, repo)
		// If either branch is missing, the command fails and both counts stay zero.
		counts, _ := userRepo.run(ctx, "rev-list", "--left-right", "--count", baseCommit(ctx, userRepo, repo)+"..."+branchPrefix+repo.Branch, "--")
		_, _ = fmt.Sscan(counts, &state.Behind, &state.Ahead)
		states = append(states, state)
	}
	return states, nil
}
