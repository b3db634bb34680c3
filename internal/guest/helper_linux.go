package guest

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// enterName is the argv[0] of the helper that starts a command when the sandbox has resource limits. The helper joins
// the cgroups and then executes the command. The guest stays outside the cgroups, so that neither a fork bomb nor a
// lack of memory can take it down.
const enterName = "paddock-enter"

// envPrefix is put before each of the command's variables while a helper runs. It keeps variables such as GODEBUG from
// affecting the helper.
const envPrefix = "_"

// An execSpec describes a program that is about to be started.
type execSpec struct {
	path      string
	argv, env []string
	// files become the program's descriptors, numbered from 0.
	files []uintptr
}

// wrap returns the execSpec of the helper called name, which will in turn start e. The helper gets the descriptors in
// extra after those of e. Its arguments are the two descriptor counts, e's path and e's arguments.
func (e execSpec) wrap(name string, extra ...uintptr) execSpec {
	outer := execSpec{
		path:  layout.Self,
		argv:  slices.Concat([]string{name, strconv.Itoa(len(e.files)), strconv.Itoa(len(extra)), e.path}, e.argv),
		files: slices.Concat(e.files, extra),
	}
	for _, entry := range e.env {
		outer.env = append(outer.env, envPrefix+entry)
	}
	return outer
}

// unwrap is the inverse of wrap, and runs in the helper. It marks the extra descriptors close-on-exec, so that the
// command does not inherit them.
func unwrap(argv, env []string) (command execSpec, extra []int, ok bool) {
	if len(argv) < 5 {
		return execSpec{}, nil, false
	}
	command = execSpec{path: argv[3], argv: argv[4:]}
	for _, entry := range env {
		command.env = append(command.env, strings.TrimPrefix(entry, envPrefix))
	}
	files, _ := strconv.Atoi(argv[1])
	extras, _ := strconv.Atoi(argv[2])
	for fd := range files {
		command.files = append(command.files, uintptr(fd))
	}
	for i := range extras {
		unix.CloseOnExec(files + i)
		extra = append(extra, files+i)
	}
	// The extra descriptors must also be out of reach of a debugger in the sandbox.
	return command, extra, extras > 0 && unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) == nil
}

// joinCgroupsAndExec is the main function of the enterName helper. Each of cgroups is an open cgroup.procs file. The
// function returns an exit status only if it fails.
func joinCgroupsAndExec(command execSpec, cgroups []int) int {
	for _, group := range cgroups {
		if _, err := unix.Write(group, []byte("0")); err != nil {
			return reportFailure(fmt.Errorf("joining the sandbox's control group: %w", err))
		}
	}
	_, err := command.execute(func(path string, argv []string) (int, error) { return 0, syscall.Exec(path, argv, command.env) })
	return reportFailure(err)
}

func descriptors(files []*os.File) []uintptr {
	fds := make([]uintptr, len(files))
	for i, file := range files {
		fds[i] = file.Fd()
	}
	return fds
}
