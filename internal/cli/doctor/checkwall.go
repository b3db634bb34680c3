package doctor

import (
	"cmp"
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

// CheckWall returns nil if the wall can be built here, and otherwise the reason. With an empty name, any of the
// default walls will do.
//
// It serves the Go API. The calling program's signals and child processes must not be disturbed, so the trial runs in
// a separate process.
func CheckWall(ctx context.Context, name spec.Wall) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("finding this program's own binary: %w", err)
	}
	cmd := exec.CommandContext(ctx, self, wallVerb, string(name))
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = checkTimeout
	var status wallStatus
	printed, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(printed, &status)
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return fmt.Errorf("trying the wall: %w", err)
	case status.Available:
		return nil
	}
	fixOnOneLine := strings.Join(strings.Fields(status.Fix), " ")
	return msg.WithHint(fmt.Errorf("%w: %s", wall.ErrUnavailable, msg.Escape(status.Detail)), msg.Escape(fixOnOneLine))
}

// reportWall is the main function of the process that CheckWall starts. It prints a wallStatus as JSON, and returns
// the exit status.
func reportWall(name string) int {
	names := []spec.Wall{spec.Wall(name)}
	if name == "" {
		names = sandbox.DefaultWalls()
	}
	h, err := trial.UserHost()
	if err != nil {
		return 1
	}
	var report wallStatus
	var reasons []string
	for _, name := range names {
		err := errors.New("this paddock has no such wall")
		if slices.Contains(sandbox.Walls(), name) {
			_, err = tryWall(context.Background(), h, name)
		}
		if err == nil {
			report.Available = true
			break
		}
		reasons = append(reasons, fmt.Sprintf("%s: %s", name, wall.Reason(err)))
		report.Fix = cmp.Or(report.Fix, msg.Hint(err))
	}
	report.Detail = strings.Join(reasons, "; ")
	if err := json.NewEncoder(os.Stdout).Encode(report); err != nil {
		return 1
	}
	return 0
}
