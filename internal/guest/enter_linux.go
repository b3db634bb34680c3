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

// Under limits, a command starts as a small program that joins the control groups and then becomes
// the command. The guest stays outside them, so that no fork bomb or lack of memory can take it down.
const enterName = "paddock-enter"

// envPrefix keeps variables that are meant for the command, such as GODEBUG, from steering our own programs.
const envPrefix = "_"

// A launch is a program about to be started.
type launch struct {
	path      string
	argv, env []string
	// files become its descriptors, from 0 on.
	files []uintptr
}

// under returns the launch of one of our own programs that goes on to start l, and has more descriptors.
func (l launch) under(name string, extra ...uintptr) launch {
	outer := launch{
		path:  layout.Self,
		argv:  slices.Concat([]string{name, strconv.Itoa(len(l.files)), strconv.Itoa(len(extra)), l.path}, l.argv),
		files: slices.Concat(l.files, extra),
	}
	for _, entry := range l.env {
		outer.env = append(outer.env, envPrefix+entry)
	}
	return outer
}

// unwrap is the inverse of under, in the program that it starts. The extra descriptors are not passed on.
func unwrap(argv, env []string) (l launch, extra []int, ok bool) {
	if len(argv) < 5 {
		return launch{}, nil, false
	}
	l = launch{path: argv[3], argv: argv[4:]}
	for _, entry := range env {
		l.env = append(l.env, strings.TrimPrefix(entry, envPrefix))
	}
	files, _ := strconv.Atoi(argv[1])
	extras, _ := strconv.Atoi(argv[2])
	for fd := range files {
		l.files = append(l.files, uintptr(fd))
	}
	for i := range extras {
		unix.CloseOnExec(files + i)
		extra = append(extra, files+i)
	}
	// What these descriptors allow is not for a debugger inside.
	return l, extra, extras > 0 && unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) == nil
}

// enter is that program's main function. Each of groups is a control group's list of processes.
func enter(l launch, groups []int) int {
	for _, group := range groups {
		if _, err := unix.Write(group, []byte("0")); err != nil {
			return complain(fmt.Errorf("joining the sandbox's control group: %w", err))
		}
	}
	_, err := l.execute(func(path string, argv []string) (int, error) { return 0, syscall.Exec(path, argv, l.env) })
	return complain(err)
}

func descriptors(files []*os.File) []uintptr {
	fds := make([]uintptr, len(files))
	for i, file := range files {
		fds[i] = file.Fd()
	}
	return fds
}
