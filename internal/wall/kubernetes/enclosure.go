package kubernetes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/binary"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/reconnect"
)

const (
	// joinTimeout is how long an exec gets to reach the pod's init process.
	joinTimeout = 30 * time.Second
	// closeTimeout is how long the init process gets to confirm that the link is closed.
	closeTimeout = 2 * time.Second
	// restartTries is enough tries, with their backoff, for the cluster to report that a container has exited and to
	// restart it.
	restartTries = 8
	// quietTries is how many tries to reconnect may fail before the user is told.
	quietTries = 3
)

var errGuestEnded = errors.New("its guest has ended")

// An enclosure is a guest in a pod.
type enclosure struct {
	kubectl
	opts wall.StartOptions
	// Cancelling ctx kills every kubectl that serves the link.
	ctx    context.Context
	cancel context.CancelFunc
	// created is true if the pod may exist, and must therefore be removed.
	created bool
	// guest has the paths of the guest's binary in the pod.
	guest  binary.Guest
	stream *reconnect.Stream
	// linkDone is closed when maintainLink returns. By then hits is set.
	linkDone chan struct{}
	hits     cgroup.Hits
	// linkErr is the reason why the link could not be reconnected.
	linkErr atomic.Pointer[error]
}

func newEnclosure(k kubectl, opts wall.StartOptions) *enclosure {
	e := &enclosure{kubectl: k, opts: opts, stream: reconnect.New(pod.HeartbeatInterval(opts.Spec.Cluster.Linger))}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	return e
}

func (e *enclosure) Link() protocol.Conn { return protocol.Conn{Stream: e.stream} }
func (e *enclosure) Copies() string      { return pod.Copies }
func (e *enclosure) Hits() cgroup.Hits   { return e.hits }

func (e *enclosure) Handle() string {
	handle, _ := json.Marshal(e.address)
	return string(handle)
}

func (e *enclosure) Adapt(setup protocol.Setup) (protocol.Setup, error) {
	// The guest that was delivered to the pod replaces the host's binary and libraries.
	mounts := slices.DeleteFunc(slices.Clone(setup.Mounts), func(m layout.Mount) bool {
		return m.Target == layout.Self || m.Target == binary.LibraryDir
	})
	setup.Mounts = slices.Concat(mounts, e.guest.Mounts())
	setup.Root = &layout.Root{Dir: "/", OwnEnv: true}
	setup.User = &protocol.User{UID: e.opts.Host.UID, GID: e.opts.Host.GID}
	// Each exec runs from the container's root file system with all of the container's capabilities. Commands with id
	// 0 could change that file system, so they get a layer on top of it.
	if e.opts.Host.UID == 0 || e.opts.Host.GID == 0 {
		setup.Root.Layer = pod.Layer
	}
	return setup, nil
}

func (e *enclosure) Explain(err error) error {
	reason := e.linkErr.Load()
	switch {
	case errors.Is(err, protocol.ErrNoPrivileges), errors.Is(err, protocol.ErrUnsupported):
		return msg.WithHint(fmt.Errorf("in the pod, %w", err), "see what docs/reference/kubernetes.md asks of a cluster")
	case errors.Is(err, protocol.ErrLost) && reason != nil:
		return fmt.Errorf("%w: %w", protocol.ErrLost, *reason)
	}
	return err
}

func (e *enclosure) Abandon() error {
	e.closeLinkAndWait()
	return nil
}

func (e *enclosure) Destroy(wait bool) error {
	// The hits of a memory limit arrive with the pod's confirmation.
	if wait || e.opts.Spec.Limits.Memory > 0 {
		e.closeLinkAndWait()
	} else {
		e.closeLink()
	}
	if !e.created {
		return nil
	}
	return e.remove(context.Background())
}

// closeLink closes the link, which ends the guest, and kills the kubectl that carries it.
func (e *enclosure) closeLink() {
	e.stream.Close()
	e.cancel()
	if e.linkDone != nil {
		<-e.linkDone
	}
}

// closeLinkAndWait is like closeLink, but first gives the pod's init process time to confirm the close.
func (e *enclosure) closeLinkAndWait() {
	e.stream.Close()
	if e.linkDone != nil {
		select {
		case <-e.linkDone:
		case <-time.After(closeTimeout):
		}
	}
	e.closeLink()
}

// maintainLink runs the link over proc, and over a new exec each time that the last one breaks. It returns when the
// link is closed or cannot be reconnected.
func (e *enclosure) maintainLink(proc *process) {
	defer close(e.linkDone)
	for {
		err := e.stream.Run(proc)
		if err == nil {
			text := proc.stderr.String()
			// The exec prints the hits last, as JSON. They are only shown to the user, so an error does not matter.
			_ = json.Unmarshal([]byte(text[max(strings.LastIndexByte(text, '{'), 0):]), &e.hits)
			return
		}
		if !errors.Is(err, reconnect.ErrProtocol) {
			proc, err = e.reconnect()
		}
		if err != nil {
			e.linkErr.Store(&err)
			e.stream.Fail(err)
			return
		}
	}
}

// reconnect returns a new exec for the link. It retries until the cluster reports that the pod has failed, or until so
// much time has passed that the pod must have ended by itself.
func (e *enclosure) reconnect() (*process, error) {
	linger := e.opts.Spec.Cluster.Linger
	notified := false
	for try, guestEndedCount := 0, 0; backoff(e.ctx, try); try++ {
		status, err := e.status(e.ctx)
		var proc *process
		if err == nil {
			failure := status.failureError()
			if errors.Is(failure, wall.ErrGone) {
				return nil, failure
			}
			if failure != nil {
				return nil, msg.WithHint(failure, "fetch its work with paddock sync, and "+msg.Hint(failure))
			}
			proc, err = e.join(e.ctx, pod.Link)
		}
		if errors.Is(err, errGuestEnded) {
			guestEndedCount++
		}
		outOfTime := guestEndedCount > restartTries || time.Since(e.stream.LastHeard()) > linger+joinTimeout
		// The first few failures are not worth a message, and neither is a container that is only restarting.
		seemsUnreachable := try >= quietTries && guestEndedCount == 0 && e.ctx.Err() == nil
		switch {
		case err == nil && notified:
			e.opts.Notify("the pod " + e.Pod + " can be reached again")
			return proc, nil
		case err == nil:
			return proc, nil
		case outOfTime:
			return nil, kubectlError("reaching the pod "+e.Pod, err)
		case seemsUnreachable && !notified:
			notified = true
			e.opts.Notify(fmt.Sprintf("the pod %s cannot be reached: %v\n  paddock keeps trying; its programs run on with no network, for up to %v", e.Pod, err, linger))
		}
	}
	return nil, e.ctx.Err()
}

// join starts an exec for the given purpose, and returns it once it has reached the pod's init process.
func (k kubectl) join(ctx context.Context, purpose pod.Purpose) (*process, error) {
	proc, err := k.exec(ctx, pod.JoinCommand(purpose))
	if err != nil {
		return nil, err
	}
	if err := proc.awaitReady(); err != nil {
		proc.Close()
		return nil, err
	}
	return proc, nil
}

// awaitReady reads the first line from the pod's init process. It returns errGuestEnded if the pod has no guest any
// more.
func (p *process) awaitReady() error {
	defer time.AfterFunc(joinTimeout, p.cancel).Stop()
	line, err := p.readLine()
	switch {
	case err != nil || line == pod.Ready:
		return err
	case line == pod.GuestEnded:
		return errGuestEnded
	default:
		return fmt.Errorf("the pod answers: %s", msg.Escape(msg.Clip(line)))
	}
}

// backoff sleeps for a time that doubles with each try, up to a few seconds. It returns false if ctx ends first.
func backoff(ctx context.Context, try int) bool {
	return sleep(ctx, 100*time.Millisecond<<min(try, 6))
}

// sleep waits for d. It returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
