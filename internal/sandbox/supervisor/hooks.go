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
	// loginShell prefers bash, which hooks are mostly written for.
	loginShell = `command -v bash >/dev/null && exec bash -lc "$1"; exec sh -lc "$1"`
)

type hooks struct {
	// mu is held while they run, so that every user waits for them.
	mu sync.Mutex
	// create and up are those that have yet to run.
	create, up []spec.Hook
	// on follows a command in the record. What was installed on one image is not there on another.
	on string
	// failed is the `on create` command that failed last, if it has not succeeded since.
	failed atomic.Pointer[hookFailure]
}

type hookFailure struct {
	command string
	status  int
}

func (h *hooks) set(s *spec.Spec, done []string) {
	if s.Image != "" {
		h.on = " # on " + s.Image
	}
	h.create = slices.DeleteFunc(slices.Clone(s.OnCreate), func(hook spec.Hook) bool { return slices.Contains(done, title(hook)+h.on) })
	h.up = s.OnUp
}

// title tells a hook from the same command in another repository.
func title(hook spec.Hook) string {
	if hook.Dir == "" {
		return hook.Command
	}
	return filepath.Base(hook.Dir) + ": " + hook.Command
}

func (h *hooks) failure() *hookFailure { return h.failed.Load() }

func (f *hookFailure) err() error {
	return msg.WithHint(fmt.Errorf("on create %q failed with status %d", f.command, f.status),
		"look into it with paddock shell; paddock up tries it again")
}

// runHooks runs those that are due, and returns the failure of an `on create`. It tries again only the failure retry.
func (s *server) runHooks(retry *hookFailure) error {
	h := &s.hooks
	h.mu.Lock()
	defer h.mu.Unlock()
	defer s.settle()
	if failed := h.failure(); failed != nil && failed != retry {
		return failed.err()
	}
	for ; len(h.create) > 0; h.create = h.create[1:] {
		command := title(h.create[0])
		status, err := s.runHook("on create", h.create[0])
		if err != nil {
			return err
		} else if status != 0 {
			h.failed.Store(&hookFailure{command, status})
			// The sandbox stays as the command left it, for the user to look at.
			s.mu.Lock()
			s.pinned = true
			s.mu.Unlock()
			return h.failure().err()
		}
		if err := s.update(func(r *store.Record) { r.SetUp = append(r.SetUp, command+h.on) }); err != nil {
			return err
		}
	}
	h.failed.Store(nil)
	for ; len(h.up) > 0; h.up = h.up[1:] {
		if status, err := s.runHook("on up", h.up[0]); err != nil {
			return err
		} else if status != 0 {
			s.announce(msg.Escape(fmt.Sprintf("warning: on up %q failed with status %d", title(h.up[0]), status)))
		}
	}
	return nil
}

func (s *server) runHook(event string, hook spec.Hook) (int, error) {
	command := title(hook)
	live, o, err := s.hookOptions(hook)
	if err != nil {
		return 0, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return 0, err
	}
	write.Fd() // makes it blocking, as programs expect
	s.announce(msg.Escape(event + ": " + command))
	process, err := live.Launch(s.ctx, o, protocol.Command{Stdio: [3]protocol.Stream{protocol.Null, protocol.Pipe, protocol.Pipe}}, []*os.File{write, write})
	write.Close()
	if err != nil {
		read.Close()
		return 0, err
	}
	shown := make(chan struct{})
	go func() {
		defer read.Close()
		s.show(console.Tail(read))
		close(shown)
		// What the hook left running must not die of a closed pipe.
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

func (s *server) hookOptions(hook spec.Hook) (*sandbox.Live, sandbox.Options, error) {
	s.change.Lock()
	defer s.change.Unlock()
	live, err := s.running()
	if err != nil {
		return nil, sandbox.Options{}, err
	}
	// A hook gets what every command does, and nothing of the one that happened to start the sandbox.
	c, err := s.config.Again(s.host, cmp.Or(hook.Dir, s.first.Workspace), s.flags)
	if err != nil {
		return nil, sandbox.Options{}, err
	}
	o, _, err := s.options(c, s.host, Use{Args: []string{"sh", "-c", loginShell, "sh", hook.Command}})
	return live, o, err
}

// show passes a hook's output on, line by line. A carriage return, as in a progress bar, leaves the last state of its line.
func (s *server) show(output io.Reader) {
	lines := bufio.NewReaderSize(output, maxHookLine)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		s.announce("  " + msg.Escape(msg.Plain(string(line[bytes.LastIndexByte(line, '\r')+1:]))))
	}
}
