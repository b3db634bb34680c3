package lab

import (
	"os"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// programVar is set in a copy of the test binary that a lab's user runs.
const programVar = "PADDOCK_LAB_PROGRAM"

// IsProgram reports whether this process is such a copy.
func IsProgram() bool { return os.Getenv(programVar) != "" }

// Program runs the tests and examples that match pattern in a copy of the test binary, as the user, and returns what they print.
func (l *Lab) Program(pattern string) Result {
	l.t.Helper()
	const path = binDir + "/../program"
	world.copied.Do(func() {
		// The user cannot enter the directory that go test builds in.
		content, err := os.ReadFile("/proc/self/exe")
		l.check(err)
		l.check(os.WriteFile(path, content, 0o755))
	})
	var cmd *Cmd
	// A process that is being started may still hold the copy open for writing.
	l.Eventually("the copy of the test binary to run", func() bool {
		cmd = l.Command("/bin/sh", "-c", `exec "$@"`, "sh", path, "-test.v", "-test.run="+pattern)
		cmd.Env = append(cmd.Env, programVar+"=1", "PADDOCK_LAB_WALL="+Wall())
		r := cmd.Run()
		return r.Status != 126 || !strings.Contains(r.Stderr, "busy")
	})
	return cmd.Wait()
}

// AsProgram is for a test of the Go API. It calls setUp with a new Lab, and then body in a copy of the test binary
// that this Lab's user runs in the project. body must leave no goroutine. TestMain must call paddock.Main first.
func AsProgram(t *testing.T, setUp func(*Lab), body func()) {
	t.Helper()
	if IsProgram() {
		before := runtime.NumGoroutine()
		body()
		if !poll(func() bool { return runtime.NumGoroutine() <= before }) {
			stacks := make([]byte, 1<<20)
			t.Errorf("goroutines are left:\n%s", stacks[:runtime.Stack(stacks, true)])
		}
		return
	}
	t.Parallel()
	l := New(t)
	setUp(l)
	if r := l.Program("^" + regexp.QuoteMeta(t.Name()) + "$"); r.Status != 0 || !strings.Contains(r.Stdout, "--- PASS: "+t.Name()) {
		t.Fatalf("status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
}
