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
	// requestPatience leaves time for a login in the browser.
	requestPatience = 2 * time.Minute
	// These bound what is kept of kubectl's output, and of its error output, which has the pod's too.
	maxAnswer    = 4 << 20
	maxComplaint = 4 << 10
)

// An address finds a pod again, whatever has become of the user's current context. As JSON it is an enclosure's handle.
type address struct {
	Config    string `json:"kubeconfig,omitempty"`
	Context   string `json:"context,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod"`
}

// kubectl runs the user's own.
type kubectl struct {
	host host.Host
	address
}

// newKubectl takes the user's KUBECONFIG, unless the address has one.
func newKubectl(h host.Host, a address) (kubectl, error) {
	if h.Behind != nil {
		h = *h.Behind
	}
	a.Config = cmp.Or(a.Config, h.Getenv("KUBECONFIG"), filepath.Join(h.Home, ".kube/config"))
	if _, err := h.LookPath("kubectl"); err != nil {
		return kubectl{}, msg.WithHint(fmt.Errorf("%w: kubectl is not on PATH", wall.ErrUnavailable), "install it, outside the workspace")
	}
	// A kubeconfig names programs that kubectl runs.
	for _, path := range filepath.SplitList(a.Config) {
		if _, _, err := h.Resolve(path); path != "" && err != nil && !errors.Is(err, os.ErrNotExist) {
			return kubectl{}, msg.WithHint(errors.New("KUBECONFIG: "+msg.Escape(err.Error())),
				"name it by an absolute path outside the workspace and the writable shares")
		}
	}
	return kubectl{h, a}, nil
}

// pinnedFlags names the defaults of a verb that paddock relies on, since the user's kuberc can change any that is not named.
// The kuberc is not turned off, because it also holds the user's limits on login plugins.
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

// command prepares a kubectl. The first of args is its verb.
func (k kubectl) command(ctx context.Context, args ...string) (*exec.Cmd, *tail, error) {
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
	complaint := &tail{limit: maxComplaint}
	cmd.Env, cmd.Stderr = append(cmd.Env, "KUBECONFIG="+k.Config), complaint
	// The terminal's signals are for the command inside. The group has any wrapper's children and login helpers.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setsid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd, complaint, nil
}

// run returns what kubectl prints.
func (k kubectl) run(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestPatience, errors.New("the cluster does not answer"))
	defer cancel()
	cmd, complaint, err := k.command(ctx, args...)
	if err != nil {
		return nil, err
	}
	answer := &tail{limit: maxAnswer}
	cmd.Stdin, cmd.Stdout = bytes.NewReader(input), answer
	if err := cmd.Run(); ctx.Err() != nil {
		return nil, context.Cause(ctx)
	} else if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, complaint.or(err)
	}
	return []byte(answer.String()), nil
}

// A tail keeps the end of what is written to it.
type tail struct {
	limit int
	mu    sync.Mutex
	kept  []byte
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-t.limit):]
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.kept)
}

// or returns the last line that says something, or else err.
func (t *tail) or(err error) error {
	for _, line := range slices.Backward(strings.Split(t.String(), "\n")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '{' && !strings.HasPrefix(line, "command terminated with") {
			return errors.New(msg.Escape(strings.TrimPrefix(line, "error: ")))
		}
	}
	return err
}

// A call is a kubectl that runs on, with its standard streams.
type call struct {
	*bufio.Reader
	in, out   *os.File
	complaint *tail
	cancel    context.CancelFunc
	ended     chan struct{}
}

// start begins a call, which ends with ctx at the latest.
func (k kubectl) start(ctx context.Context, args ...string) (_ *call, err error) {
	c := &call{ended: make(chan struct{})}
	ctx, c.cancel = context.WithCancel(ctx)
	defer func() {
		if err != nil {
			c.cancel()
			c.in.Close()
			c.out.Close()
		}
	}()
	var cmd *exec.Cmd
	var stdin, stdout *os.File
	if cmd, c.complaint, err = k.command(ctx, args...); err != nil {
		return nil, err
	}
	if stdin, c.in, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stdin.Close()
	if c.out, stdout, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout, c.Reader = stdin, stdout, bufio.NewReader(c.out)
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(c.ended)
		_ = cmd.Wait() // its complaint says more
	}()
	return c, nil
}

func (k kubectl) exec(ctx context.Context, command []string) (*call, error) {
	return k.start(ctx, append([]string{"exec", "--stdin", "--container=" + containerName, k.Pod, "--"}, command...)...)
}

func (c *call) Write(data []byte) (int, error) { return c.in.Write(data) }

// line reads one of at most a buffer's length.
func (c *call) line() (string, error) {
	line, err := c.ReadSlice('\n')
	if err != nil {
		return "", c.failure(err)
	}
	return string(line[:len(line)-1]), nil
}

// failure closes the call, and returns what kubectl said in place of err.
func (c *call) failure(err error) error {
	c.in.Close()
	c.settle()
	c.Close()
	return c.complaint.or(err)
}

// settle gives kubectl a moment to end by itself.
func (c *call) settle() {
	select {
	case <-c.ended:
	case <-time.After(time.Second):
	}
}

func (c *call) Close() error {
	c.cancel()
	<-c.ended
	c.in.Close()
	c.out.Close()
	return nil
}
