package supervisor

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/terminal/console"
)

const (
	maxHookLine = 4096
	// loginShell is the script that runs a hook's command. It prefers bash, because most hooks are written for bash.
	loginShell = `command -v bash >/dev/null && exec bash -lc "$1"; exec sh -lc "$1"`
)

// hooks tracks the `on create` and `on up` commands of a sandbox.
type hooks struct {
	// mu is held while hooks run, so that every user waits for them.
	mu sync.Mutex
	// create and up are the hooks that have not run yet.
	create, up []spec.Hook
	// imageSuffix is appended to a command when it is recorded as done. A hook must run again on another image, where
	// what it installed is missing.
	imageSuffix string
	// failed is the `on create` command that failed last. It is cleared once all of them have succeeded.
	failed atomic.Pointer[hookFailure]
}

type hookFailure struct {
	command string
	status  int
}

// set queues the hooks of s, except the `on create` commands that the record lists in done.
func (h *hooks) set(s *spec.Spec, done []string) {
	if s.Image != "" {
		h.imageSuffix = " # on " + s.Image
	}
	h.create = slices.DeleteFunc(slices.Clone(s.OnCreate), func(hook spec.Hook) bool { return slices.Contains(done, hookTitle(hook)+h.imageSuffix) })
	h.up = s.OnUp
}

// hookTitle names a hook. The name includes the hook's directory, because two repositories may have the same command.
func hookTitle(hook spec.Hook) string {
	if hook.Dir == "" {
		return hook.Command
	}
	return filepath.Base(hook.Dir) + ": " + hook.Command
}

func (h *hooks) lastFailure() *hookFailure { return h.failed.Load() }

func (f *hookFailure) err() error {
	return msg.WithHint(fmt.Errorf("on create %q failed with status %d", f.command, f.status),
		"look into it with paddock shell; paddock up tries it again")
}

// runHooks runs the hooks that have not run yet, and returns an error if an `on create` command fails. After such a
// failure it keeps returning that error, unless the caller passes the failure as retry.
func (s *server) runHooks(retry *hookFailure) error {
	hooks := &s.hooks
	hooks.mu.Lock()
	defer hooks.mu.Unlock()
	defer s.markRunning()
	if failed := hooks.lastFailure(); failed != nil && failed != retry {
		return failed.err()
	}
	for ; len(hooks.create) > 0; hooks.create = hooks.create[1:] {
		command := hookTitle(hooks.create[0])
		status, err := s.runHook("on create", hooks.create[0])
		if err != nil {
			return err
		}
		if status != 0 {
			hooks.failed.Store(&hookFailure{command, status})
			// The sandbox stays up, so that the user can inspect what the command left.
			s.mu.Lock()
			s.pinned = true
			s.mu.Unlock()
			return hooks.lastFailure().err()
		}
		if err := s.updateRecord(func(r *store.Record) { r.SetUp = append(r.SetUp, command+hooks.imageSuffix) }); err != nil {
			return err
		}
	}
	hooks.failed.Store(nil)
	for ; len(hooks.up) > 0; hooks.up = hooks.up[1:] {
		status, err := s.runHook("on up", hooks.up[0])
		if err != nil {
			return err
		}
		if status != 0 {
			s.broadcast(msg.Escape(fmt.Sprintf("warning: on up %q failed with status %d", hookTitle(hooks.up[0]), status)))
		}
	}
	return nil
}

// runHook runs one hook, shows its output to the waiting clients, and returns its exit status. event is "on create" or
// "on up".
func (s *server) runHook(event string, hook spec.Hook) (int, error) {
	command := hookTitle(hook)
	live, opts, err := s.hookOptions(hook)
	if err != nil {
		return 0, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	// Calling Fd puts the pipe in blocking mode, which programs expect.
	write.Fd()
	s.broadcast(msg.Escape(event + ": " + command))
	cmd := protocol.Command{Stdio: [3]protocol.Stream{protocol.Null, protocol.Pipe, protocol.Pipe}}
	process, err := live.Launch(s.ctx, opts, cmd, []*os.File{write, write})
	write.Close()
	if err != nil {
		read.Close()
		return 0, err
	}
	shown := make(chan struct{})
	go func() {
		defer read.Close()
		s.showHookOutput(console.Tail(read))
		close(shown)
		// Keep reading, so that a background process of the hook does not die of SIGPIPE.
		_, _ = io.Copy(io.Discard, read)
	}()
	status, err := process.Wait(s.ctx)
	console.EndTail(read)
	<-shown
	if _, stopping := s.running(); stopping != nil {
		return 0, msg.WithHint(fmt.Errorf("the sandbox was stopped during %s %q", event, command), "it runs again at the next start")
	}
	return status, err
}

// hookOptions returns the running sandbox, and the options with which to launch a hook in it.
func (s *server) hookOptions(hook spec.Hook) (*sandbox.Live, sandbox.Options, error) {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	live, err := s.running()
	if err != nil {
		return nil, sandbox.Options{}, err
	}
	// A hook gets the settings that apply to every command, and none that are specific to the command that happened to
	// start the sandbox.
	c, err := s.config.ForClient(s.host, cmp.Or(hook.Dir, s.startSpec.Workspace), s.flags)
	if err != nil {
		return nil, sandbox.Options{}, err
	}
	o, _, err := s.options(c, s.host, Use{Args: []string{"sh", "-c", loginShell, "sh", hook.Command}})
	return live, o, err
}

// showHookOutput sends a hook's output to the waiting clients, line by line. Of a line with carriage returns, such as a
// progress bar, only the final state is shown.
func (s *server) showHookOutput(output io.Reader) {
	lines := bufio.NewReaderSize(output, maxHookLine)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		finalState := line[bytes.LastIndexByte(line, '\r')+1:]
		s.broadcast("  " + msg.Escape(msg.StripColors(string(finalState))))
	}
}
