package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const shareHint = "check the name; a program that is not on PATH or in the workspace needs --share"

// lookPath finds a command's program as a shell would, using the command's own PATH and working directory.
func lookPath(cmd protocol.Command) (string, error) {
	name := cmd.Argv[0]
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(getenv(cmd.Env, "PATH")) {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	failure := msg.WithHint(fmt.Errorf("%s: %w", name, protocol.ErrNotFound), shareHint)
	if strings.Contains(name, " ") {
		failure = msg.WithHint(failure, "give the program and its arguments as separate words, or write: sh -c "+msg.Quote(name))
	}
	for _, path := range candidates {
		full := path
		if !filepath.IsAbs(path) {
			full = cmd.Dir + "/" + path
		}
		info, err := os.Stat(full)
		switch {
		case err != nil: // Try the next candidate.
		case info.Mode().IsRegular() && unix.Access(full, unix.X_OK) == nil:
			return path, nil
		case !info.IsDir() || path == name:
			// A directory is reported only if the user gave its path, and not if it was found through PATH.
			failure = msg.WithHint(fmt.Errorf("%s %w: it is not an executable file", path, protocol.ErrNotExecutable),
				"name a program, or make this one executable with chmod +x")
		}
	}
	return "", failure
}

func getenv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// fork starts the program as a child process in dir, and returns its process ID.
func (e execSpec) fork(dir string, sys *syscall.SysProcAttr) (int, error) {
	return e.execute(func(path string, argv []string) (int, error) {
		return syscall.ForkExec(path, argv, &syscall.ProcAttr{Dir: dir, Env: e.env, Files: e.files, Sys: sys})
	})
}

// execute starts the program by calling exec. Like a shell, it runs a script that has no #! line with /bin/sh.
func (e execSpec) execute(exec func(path string, argv []string) (int, error)) (int, error) {
	path := e.path
	pid, err := exec(path, e.argv)
	if errors.Is(err, unix.ENOEXEC) {
		pid, err = exec("/bin/sh", slices.Concat([]string{"sh", path}, e.argv[1:]))
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, fs.ErrNotExist):
		return 0, msg.WithHint(fmt.Errorf("the interpreter of %s: %w", path, protocol.ErrNotFound), shareHint)
	default:
		return 0, msg.WithHint(fmt.Errorf("%s %w: %w", path, protocol.ErrNotExecutable, err), "check that it runs outside the sandbox")
	}
}

// reportFailure prints the error of a copy of paddock that was to start a command, and returns the exit status
// that a shell would use for it.
func reportFailure(err error) int {
	fmt.Fprintln(os.Stderr, "paddock:", msg.Escape(err.Error()))
	switch {
	case errors.Is(err, protocol.ErrNotFound):
		return 127
	case errors.Is(err, protocol.ErrNotExecutable):
		return 126
	}
	return 125
}
