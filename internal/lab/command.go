package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Setenv sets a variable for the user's later commands.
func (l *Lab) Setenv(name, value string) {
	l.Unsetenv(name)
	l.env = append(l.env, name+"="+value)
}

// Unsetenv removes a variable for the user's later commands.
func (l *Lab) Unsetenv(name string) {
	l.env = slices.DeleteFunc(l.env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
}

// Getenv returns one of the user's variables.
func (l *Lab) Getenv(name string) string {
	for _, entry := range l.env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// Run runs a program as the user, in the project, with no input and no terminal.
func (l *Lab) Run(name string, args ...string) Result {
	l.t.Helper()
	return l.Command(name, args...).Run()
}

// Paddock runs the real binary.
func (l *Lab) Paddock(args ...string) Result {
	l.t.Helper()
	return l.Run("paddock", args...)
}

// Sh runs a script on the user's machine, where paddock is on PATH. The arguments are $1 and on.
func (l *Lab) Sh(script string, args ...string) Result {
	l.t.Helper()
	return l.Run("/bin/sh", append([]string{"-c", script, "sh"}, args...)...)
}

// A Cmd is a command of the user's. Its fields, such as Dir, Env and Stdin, can be changed until it starts.
// Stdout and Stderr are collected unless they are set.
type Cmd struct {
	*exec.Cmd
	Limit time.Duration // after which it is killed and Wait fails the test

	lab            *Lab
	stdout, stderr buffer
	done           chan struct{}
	err            error
	took           time.Duration
}

// Command prepares a program from the user's PATH.
func (l *Lab) Command(name string, args ...string) *Cmd {
	l.t.Helper()
	path, err := lookPath(filepath.SplitList(l.Getenv("PATH")), name)
	l.check(err)
	attr := &syscall.SysProcAttr{Setsid: true}
	if os.Getuid() == 0 {
		attr.Credential = &syscall.Credential{Uid: uint32(l.UID), Gid: uint32(l.GID)}
	}
	return &Cmd{lab: l, Limit: Timeout, done: make(chan struct{}), Cmd: &exec.Cmd{
		Path: path, Args: append([]string{name}, args...), Dir: l.Project, Env: slices.Clone(l.env),
		SysProcAttr: attr, WaitDelay: 10 * time.Second,
	}}
}

// Run starts the command and waits for it.
func (c *Cmd) Run() Result {
	c.lab.t.Helper()
	return c.Start().Wait()
}

// Start starts the command in the background, as the leader of a new session, and returns c.
func (c *Cmd) Start() *Cmd {
	c.lab.t.Helper()
	if c.Stdout == nil {
		c.Stdout = &c.stdout
	}
	if c.Stderr == nil {
		c.Stderr = &c.stderr
	}
	start := time.Now()
	c.lab.AsUser(c.Cmd.Start)
	go func() {
		defer close(c.done)
		limit := time.AfterFunc(c.Limit, func() { _ = syscall.Kill(-c.Process.Pid, syscall.SIGKILL) })
		err := c.Cmd.Wait()
		c.took = time.Since(start)
		if !limit.Stop() {
			c.err = fmt.Errorf("still running after %v", c.Limit)
		} else if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			c.err = err
		}
	}()
	return c
}

// Wait waits for the command to end and its output to be closed.
func (c *Cmd) Wait() Result {
	c.lab.t.Helper()
	<-c.done
	r := Result{t: c.lab.t, args: c.Args, Stdout: c.stdout.String(), Stderr: c.stderr.String(), Took: c.took}
	r.Status, r.Stderr = c.ProcessState.ExitCode(), strings.ReplaceAll(r.Stderr, world.wall.notice, "")
	if status, ok := c.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		r.Status = -int(status.Signal())
	}
	if c.err != nil {
		c.lab.t.Fatalf("%v: %v", c.err, r)
	}
	return r
}

// Signal sends a signal to the command alone.
func (c *Cmd) Signal(signal syscall.Signal) {
	c.lab.t.Helper()
	c.lab.check(c.Process.Signal(signal))
}

// Output returns the command's stdout and then its stderr, so far.
func (c *Cmd) Output() string { return c.stdout.String() + c.stderr.String() }

// WaitFor waits until the command has printed text, on stdout or stderr.
func (c *Cmd) WaitFor(text string) {
	c.lab.t.Helper()
	poll(func() bool {
		select {
		case <-c.done:
			return true
		default:
			return strings.Contains(c.Output(), text)
		}
	})
	if output := c.Output(); !strings.Contains(output, text) {
		c.lab.t.Fatalf("%q did not print %q:\n%s", c.Args, text, output)
	}
}

// A Result is what a command did. It prints in a form fit for a failure's message.
type Result struct {
	Stdout, Stderr string
	Status         int // the exit status, or -N if signal N killed it
	Took           time.Duration

	t    testing.TB
	args []string
}

func (r Result) String() string {
	return fmt.Sprintf("%q: status %d\nstdout: %.4000s\nstderr: %.4000s", r.args, r.Status, r.Stdout, r.Stderr)
}

// OK fails the test unless the status is 0, and returns stdout without the white space around it.
func (r Result) OK() string {
	r.t.Helper()
	if r.Status != 0 {
		r.t.Fatal(r)
	}
	return strings.TrimSpace(r.Stdout)
}

type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}

// Descendants returns the process ids below pid, in a sandbox or not.
func Descendants(pid int) []int {
	var found []int
	for _, other := range pids() {
		if stat := procStat(other); len(stat) > 1 && stat[1] == strconv.Itoa(pid) {
			found = append(append(found, other), Descendants(other)...)
		}
	}
	return found
}

// State returns a process's state as ps shows it, such as "S" or "T", or "" if it has ended.
func State(pid int) string {
	if stat := procStat(pid); len(stat) > 0 && stat[0] != "Z" && stat[0] != "X" {
		return stat[0]
	}
	return ""
}

// Name returns the first of a process's arguments, or "" if it has ended. A guest whose wall chose the first is known by the second.
func Name(pid int) string {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	name, rest, _ := strings.Cut(string(arguments), "\x00")
	if guest := "paddock-guest"; strings.HasPrefix(rest, guest+"\x00") {
		return guest
	}
	return name
}

// procStat returns the fields of /proc/PID/stat that follow the name.
func procStat(pid int) []string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
}

func pids() []int {
	var all []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			all = append(all, pid)
		}
	}
	return all
}
