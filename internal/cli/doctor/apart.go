package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// CheckWall returns why a wall cannot be built here, or with no name why none of the default ones can.
// It is for a program whose signals and children are its own, so the trial has a process to itself.
func CheckWall(ctx context.Context, name spec.Wall) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program's own binary: %w", err)
	}
	cmd := exec.CommandContext(ctx, self, wallVerb, string(name))
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, checkPatience
	var w Wall
	printed, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(printed, &w)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("trying the wall: %w", err)
	case w.Available:
		return nil
	}
	return msg.WithHint(fmt.Errorf("%w: %s", wall.ErrUnavailable, msg.Escape(w.Detail)), msg.Escape(strings.Join(strings.Fields(w.Fix), " ")))
}

// reportWall is that process's main function.
func reportWall(name string) int {
	names := []spec.Wall{spec.Wall(name)}
	if name == "" {
		names = sandbox.DefaultWalls()
	}
	h, err := trial.User()
	if err != nil {
		return 1
	}
	var report Wall
	var reasons []string
	for _, name := range names {
		err := errors.New("this paddock has no such wall")
		if slices.Contains(sandbox.Walls(), name) {
			_, err = tryWall(context.Background(), h, name)
		}
		if report.Available = err == nil; report.Available {
			break
		} else if reasons = append(reasons, fmt.Sprintf("%s: %s", name, wall.Reason(err))); report.Fix == "" {
			report.Fix = msg.Hint(err)
		}
	}
	if report.Detail = strings.Join(reasons, "; "); json.NewEncoder(os.Stdout).Encode(report) != nil {
		return 1
	}
	return 0
}
