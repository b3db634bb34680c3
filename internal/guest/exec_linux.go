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

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/link"
)

const shareHint = "check the name; a program that is not on PATH or in the workspace needs --share"

// locate finds a command's program as a shell would, by the command's own PATH and directory.
func locate(cmd link.Command) (string, error) {
	if info, err := os.Stat(cmd.Dir); err != nil || !info.IsDir() {
		return "", hint.With(fmt.Errorf("the directory %s is not there inside the sandbox", cmd.Dir), "start from another directory")
	}
	name := cmd.Argv[0]
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(getenv(cmd.Env, "PATH")) {
			candidates = append(candidates, cmp.Or(dir, ".")+"/"+name)
		}
	}
	failure := hint.With(fmt.Errorf("%s: %w", name, link.ErrNotFound), shareHint)
	for _, path := range candidates {
		full := path
		if !filepath.IsAbs(path) {
			full = cmd.Dir + "/" + path
		}
		info, err := os.Stat(full)
		switch {
		case err != nil:
		case info.Mode().IsRegular() && unix.Access(full, unix.X_OK) == nil:
			return path, nil
		case !info.IsDir() || path == name:
			failure = hint.With(fmt.Errorf("%s %w: it is not an executable file", path, link.ErrNotExecutable),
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

// execute starts the program at path, and takes a script with no #! line for a shell's.
func execute(path string, argv []string, attr *syscall.ProcAttr) (int, error) {
	pid, err := syscall.ForkExec(path, argv, attr)
	if errors.Is(err, unix.ENOEXEC) {
		pid, err = syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", path}, argv[1:]), attr)
	}
	switch {
	case err == nil:
		return pid, nil
	case errors.Is(err, fs.ErrNotExist):
		return 0, hint.With(fmt.Errorf("the interpreter of %s: %w", path, link.ErrNotFound), shareHint)
	default:
		return 0, hint.With(fmt.Errorf("%s %w: %w", path, link.ErrNotExecutable, err), "check that it runs outside the sandbox")
	}
}
