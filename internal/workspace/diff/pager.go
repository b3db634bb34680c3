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

// Page shows the output of write in the user's pager, or directly on terminal if there is no pager. h must treat the
// workspace as untrusted, so that the pager cannot come from there.
func Page(ctx context.Context, h host.Host, terminal *os.File, write func(io.Writer) error) error {
	pager, set := h.LookupEnv("PAGER")
	_, lessErr := h.LookPath("less")
	if !set && lessErr == nil {
		pager = "less"
	}
	if strings.TrimSpace(pager) == "" || h.Getenv("TERM") == "dumb" {
		return write(terminal)
	}
	cmd, err := h.Command(ctx, "sh", "-c", pager)
	if err != nil {
		return write(terminal)
	}
	// These options make less show colors, exit if everything fits on one screen, and wrap long lines. A truncated line
	// could hide its end.
	cmd.Env = append(cmd.Env, "LESS="+cmp.Or(h.Getenv("LESS"), "FX")+" -R -+S")
	cmd.Stdout, cmd.Stderr = terminal, os.Stderr
	pipe, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	// Ctrl-C is left to the pager. If paddock exited, the shell and the pager would both be using the terminal.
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
	}
	if errors.Is(err, syscall.EPIPE) { // The user quit the pager early.
		return nil
	}
	return err
}
