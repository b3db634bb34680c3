package diff

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Page shows what write writes in the user's pager, or without one on terminal itself. h must distrust the workspace.
func Page(ctx context.Context, h host.Host, terminal *os.File, write func(io.Writer) error) error {
	pager, set := h.LookupEnv("PAGER")
	if _, err := h.LookPath("less"); !set && err == nil {
		pager = "less"
	}
	if strings.TrimSpace(pager) == "" || h.Getenv("TERM") == "dumb" {
		return write(terminal)
	}
	cmd, err := h.Command(ctx, "sh", "-c", pager)
	if err != nil {
		return write(terminal)
	}
	// These show colour, and leave at once if all fits. Lines that were cut off could hide their ends.
	cmd.Env = append(cmd.Env, "LESS="+cmp.Or(h.Getenv("LESS"), "FX")+" -R -+S")
	cmd.Stdout, cmd.Stderr = terminal, os.Stderr
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	// Ctrl-C is the pager's: if paddock left, the shell and the pager would share the terminal.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	defer signal.Stop(interrupts)
	if err := cmd.Start(); err != nil {
		return err
	}
	err = write(pipe)
	pipe.Close()
	if failed := cmd.Wait(); failed != nil && len(interrupts) == 0 {
		return msg.WithHint(fmt.Errorf("the pager %s: %w", pager, failed), "set PAGER to another, or to nothing")
	} else if errors.Is(err, syscall.EPIPE) { // the user has seen enough
		return nil
	}
	return err
}
