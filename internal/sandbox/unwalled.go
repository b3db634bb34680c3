package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/proctree"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

// runUnwalled runs the command as the user would have without paddock. An agent gets none of its
// profile: with no wall, its own prompts are all that guards the machine.
func runUnwalled(ctx context.Context, o Options, streams console.Streams) (int, error) {
	j := openJournal(o, spec.None)
	if err := j.log.Opened(); err != nil {
		return 0, err
	}
	argv := o.Args
	switch {
	case o.Agent != nil:
		argv = slices.Concat(o.Spec.Programs, argv)
	case o.Shell:
		argv = append([]string{cmp.Or(o.Host.Getenv("SHELL"), "/bin/sh")}, argv...)
	}
	exited := j.recordCommand(argv, o.Agent)
	j.log.Flush() // this command can kill paddock
	status, err := execute(ctx, o, argv, streams)
	exited(status, err)
	return status, cmp.Or(err, j.closeLog())
}

func execute(ctx context.Context, o Options, argv []string, streams console.Streams) (int, error) {
	if o.Spec.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.Spec.Timeout)
		defer cancel()
	}
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	defer context.AfterFunc(o.Abort, abort)()
	mark := proctree.New()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = o.Spec.Dir, streams[0], streams[1], streams[2]
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, gracePeriod
	cmd.Env = slices.Concat(o.Host.Environ, environ(o.Spec.Env))

	// The terminal sends Ctrl-C to the command itself, which is in our process group.
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGHUP)
	defer close(signals)
	defer signal.Stop(signals)
	switch err := cmd.Start(); {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return 0, msg.WithHint(fmt.Errorf("%s: %w", argv[0], protocol.ErrNotFound), "check the name")
	case err != nil:
		return 0, msg.WithHint(fmt.Errorf("%s %w: %w", argv[0], protocol.ErrNotExecutable, err), "name a program")
	}
	go func() {
		for s := range signals {
			if s != syscall.SIGINT && s != syscall.SIGQUIT || !console.HasKeyboard() {
				_ = cmd.Process.Signal(s) // it may have ended
			}
		}
	}()
	err := cmd.Wait()
	if ctx.Err() != nil {
		_ = mark.Kill(0) // with no /proc, nothing can be found
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return 0, timedOut(o.Spec.Timeout)
	} else if cmd.ProcessState == nil {
		return 0, err
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
