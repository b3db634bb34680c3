package kubernetes

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	// requestTimeout is long enough for the user to log in with a browser.
	requestTimeout = 2 * time.Minute
	// maxStdout and maxStderr limit how much of kubectl's output is kept. Its standard error includes that of the pod.
	maxStdout = 4 << 20
	maxStderr = 4 << 10
)

// An address identifies a pod, even after the user has switched to another context. Its JSON form is an enclosure's
// handle, which is stored on disk.
type address struct {
	Config    string `json:"kubeconfig,omitempty"`
	Context   string `json:"context,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod"`
}

// A kubectl runs the user's kubectl program against one pod.
type kubectl struct {
	host host.Host
	address
}

// newKubectl checks that kubectl and its configuration are safe to use. If the address names no kubeconfig, the user's
// is used.
func newKubectl(h host.Host, addr address) (kubectl, error) {
	if h.Behind != nil {
		h = *h.Behind
	}
	addr.Config = cmp.Or(addr.Config, h.Getenv("KUBECONFIG"), filepath.Join(h.Home, ".kube/config"))
	if _, err := h.LookPath("kubectl"); err != nil {
		return kubectl{}, msg.WithHint(fmt.Errorf("%w: kubectl is not on PATH", wall.ErrUnavailable), "install it, outside the workspace")
	}
	// A kubeconfig names programs for kubectl to run, so it must not be where a sandbox can write.
	for _, path := range filepath.SplitList(addr.Config) {
		if _, _, err := h.Resolve(path); path != "" && err != nil && !errors.Is(err, os.ErrNotExist) {
			return kubectl{}, msg.WithHint(errors.New("KUBECONFIG: "+msg.Escape(err.Error())),
				"name it by an absolute path outside the workspace and the writable shares")
		}
	}
	return kubectl{h, addr}, nil
}

// pinnedFlags returns explicit flags for the defaults of a verb that paddock relies on, because the user's kuberc can
// change any default. The kuberc is not simply disabled, because it also holds the user's restrictions on login
// plugins.
func pinnedFlags(verb string) []string {
	switch verb {
	case "create":
		return []string{"--dry-run=none", "--edit=false"}
	case "delete":
		return []string{"--dry-run=none", "--cascade=background"}
	case "exec":
		return []string{"--tty=false"}
	}
	return nil
}

// command prepares a kubectl command, and returns it with the buffer that receives its standard error. The first of
// args must be the verb.
func (k kubectl) command(ctx context.Context, args ...string) (*exec.Cmd, *tailBuffer, error) {
	args = slices.Concat(args[:1], pinnedFlags(args[0]), args[1:])
	if k.Context != "" {
		args = append([]string{"--context=" + k.Context}, args...)
	}
	if k.Namespace != "" {
		args = append([]string{"--namespace=" + k.Namespace}, args...)
	}
	cmd, err := k.host.Command(ctx, "kubectl", args...)
	if err != nil {
		return nil, nil, err
	}
	stderr := &tailBuffer{limit: maxStderr}
	cmd.Env = append(cmd.Env, "KUBECONFIG="+k.Config)
	cmd.Stderr = stderr
	// kubectl gets its own session, because the terminal's signals are meant for the command in the sandbox. Killing
	// the process group also kills the children of a wrapper script, and any login helpers.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd, stderr, nil
}

// run runs kubectl to completion with the given input, and returns its standard output.
func (k kubectl) run(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, errors.New("the cluster does not answer"))
	defer cancel()
	cmd, stderr, err := k.command(ctx, args...)
	if err != nil {
		return nil, err
	}
	output := &tailBuffer{limit: maxStdout}
	cmd.Stdin, cmd.Stdout = bytes.NewReader(input), output
	err = cmd.Run()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, stderr.lastErrorOr(err)
	}
	return []byte(output.String()), nil
}

// A tailBuffer keeps the last limit bytes that were written to it.
type tailBuffer struct {
	limit int
	mu    sync.Mutex
	data  []byte
}

func (t *tailBuffer) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, data...)
	t.data = t.data[max(0, len(t.data)-t.limit):]
	return len(data), nil
}

func (t *tailBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data)
}

// lastErrorOr returns the last informative line as an error, or err if there is no such line.
func (t *tailBuffer) lastErrorOr(err error) error {
	for _, line := range slices.Backward(strings.Split(t.String(), "\n")) {
		line = strings.TrimSpace(line)
		// A line of JSON is the pod's report of hits, and kubectl's line about the exit status explains nothing.
		if line != "" && line[0] != '{' && !strings.HasPrefix(line, "command terminated with") {
			return errors.New(msg.Escape(strings.TrimPrefix(line, "error: ")))
		}
	}
	return err
}

// A process is a running kubectl. Reading and writing use its standard output and input.
type process struct {
	*bufio.Reader
	in, out *os.File
	stderr  *tailBuffer
	cancel  context.CancelFunc
	ended   chan struct{}
}

// start starts kubectl without waiting for it. The process is killed when ctx ends.
func (k kubectl) start(ctx context.Context, args ...string) (_ *process, err error) {
	proc := &process{ended: make(chan struct{})}
	ctx, proc.cancel = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			proc.cancel()
			proc.in.Close()
			proc.out.Close()
		}
	}()
	var cmd *exec.Cmd
	var stdin, stdout *os.File
	if cmd, proc.stderr, err = k.command(ctx, args...); err != nil {
		return nil, err
	}
	if stdin, proc.in, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stdin.Close()
	if proc.out, stdout, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout = stdin, stdout
	proc.Reader = bufio.NewReader(proc.out)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(proc.ended)
		_ = cmd.Wait() // Its standard error says more than its exit status.
	}()
	return proc, nil
}

// exec starts a command in the pod's container.
func (k kubectl) exec(ctx context.Context, command []string) (*process, error) {
	return k.start(ctx, append([]string{"exec", "--stdin", "--container=" + containerName, k.Pod, "--"}, command...)...)
}

func (p *process) Write(data []byte) (int, error) { return p.in.Write(data) }

// readLine returns the next line without its newline. A line that is longer than the read buffer is an error.
func (p *process) readLine() (string, error) {
	line, err := p.ReadSlice('\n')
	if err != nil {
		return "", p.closeWithError(err)
	}
	return string(line[:len(line)-1]), nil
}

// closeWithError closes the process, and returns the error that kubectl printed, or err if it printed none.
func (p *process) closeWithError(err error) error {
	p.in.Close()
	p.waitBriefly()
	p.Close()
	return p.stderr.lastErrorOr(err)
}

// waitBriefly gives kubectl a second to exit by itself.
func (p *process) waitBriefly() {
	select {
	case <-p.ended:
	case <-time.After(time.Second):
	}
}

func (p *process) Close() error {
	p.cancel()
	<-p.ended
	p.in.Close()
	p.out.Close()
	return nil
}
