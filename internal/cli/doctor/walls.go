package doctor

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// checkTimeout is how long a container engine or a cluster has to answer.
const checkTimeout = 3 * time.Second

// A wallStatus says whether a wall can be built on this machine. Its texts are not escaped.
type wallStatus struct {
	Name      spec.Wall
	Available bool
	// Detail is what was found, or why the wall is not available.
	Detail string
	// Fix says how to make the wall available. It may have several lines.
	Fix string
}

// tryAllWalls tests all walls in parallel. It leaves no files behind.
func tryAllWalls(ctx context.Context, h host.Host) []wallStatus {
	names := sandbox.Walls()
	all := make([]wallStatus, len(names))
	var trying sync.WaitGroup
	for i, name := range names {
		trying.Go(func() {
			found, err := tryWall(ctx, h, name)
			if err != nil {
				all[i] = wallStatus{Name: name, Detail: wall.Reason(err), Fix: msg.Hint(err)}
				return
			}
			all[i] = wallStatus{Name: name, Available: true, Detail: found}
		})
	}
	trying.Wait()
	return all
}

// tryWall tests one wall, and describes what it found. A wall that is slow to start only checks its requirements. Any
// other wall really runs a command.
func tryWall(ctx context.Context, h host.Host, name spec.Wall) (found string, err error) {
	if checker := sandbox.Checker(name); checker != nil {
		ctx, cancel := context.WithTimeout(ctx, checkTimeout)
		defer cancel()
		return checker.Check(ctx, h)
	}
	// The user's default image and kernel must not affect the test of the wall itself.
	h.Environ = slices.Concat(h.Environ, []string{"PADDOCK_IMAGE=", "PADDOCK_KERNEL="})
	env, err := trial.New(h)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, env.Remove()) }()
	out, err := runTrial(ctx, env, []config.Flag{{Name: "wall", Value: string(name)}}, idleVerb)
	if err == nil && out.Abilities.Uncaptured != "" {
		return "a command ran, with no capture: " + out.Abilities.Uncaptured, nil
	}
	return "a command ran", err
}
