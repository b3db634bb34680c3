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

// checkPatience is how long an engine or a cluster has to answer.
const checkPatience = 3 * time.Second

// A Wall says whether one can be built here. Its texts are not escaped.
type Wall struct {
	Name      spec.Wall
	Available bool
	// Detail is what was found, or why the wall is not available.
	Detail string
	// Fix may have several lines.
	Fix string
}

// Walls tries all the walls at once, and leaves nothing behind. One that starts quickly runs a command. The others check what they need.
func Walls(ctx context.Context, h host.Host) []Wall {
	names := sandbox.Walls()
	all := make([]Wall, len(names))
	var trying sync.WaitGroup
	for i, name := range names {
		trying.Go(func() {
			found, err := tryWall(ctx, h, name)
			if all[i] = (Wall{Name: name, Available: err == nil, Detail: found}); err != nil {
				all[i].Detail, all[i].Fix = wall.Reason(err), msg.Hint(err)
			}
		})
	}
	trying.Wait()
	return all
}

func tryWall(ctx context.Context, h host.Host, name spec.Wall) (found string, err error) {
	if checker := sandbox.Checker(name); checker != nil {
		ctx, cancel := context.WithTimeout(ctx, checkPatience)
		defer cancel()
		return checker.Check(ctx, h)
	}
	h.Environ = slices.Concat(h.Environ, []string{"PADDOCK_IMAGE=", "PADDOCK_KERNEL="})
	ground, err := trial.New(h)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, ground.Remove()) }()
	out, err := try(ctx, ground, []config.Flag{{Name: "wall", Value: string(name)}}, idleVerb)
	if err == nil && out.Abilities.Uncaptured != "" {
		return "a command ran, with no capture: " + out.Abilities.Uncaptured, nil
	}
	return "a command ran", err
}
