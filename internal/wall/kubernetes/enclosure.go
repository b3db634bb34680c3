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
	// joinPatience is how long an exec has to reach the keeper.
	joinPatience = 30 * time.Second
	// farewellPatience is how long the keeper has to confirm that the link is closed.
	farewellPatience = 2 * time.Second
	// restartTries, with their pauses, outlast the cluster's report of a container's end, and its restart.
	restartTries = 8
)

var errOver = errors.New("its guest has ended")

type enclosure struct {
	kubectl
	site wall.Site
	// ctx ends every kubectl that serves the link.
	ctx    context.Context
	cancel context.CancelFunc
	made   bool
	guest  binary.Guest // in the pod's terms
	stream *reconnect.Stream
	// carried is closed when the link needs no more carrying. By then hits is set.
	carried chan struct{}
	hits    cgroup.Hits
	// lost is why the link was given up.
	lost atomic.Pointer[error]
}

func newEnclosure(k kubectl, site wall.Site) *enclosure {
	e := &enclosure{kubectl: k, site: site, stream: reconnect.New(pod.Beat(site.Spec.Cluster.Linger))}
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
	setup.Mounts = append(slices.DeleteFunc(slices.Clone(setup.Mounts), func(m layout.Mount) bool {
		return m.Target == layout.Self || m.Target == binary.LibraryDir
	}), e.guest.Mounts()...)
	setup.Root, setup.User = &layout.Root{Dir: "/", OwnEnv: true}, &protocol.User{UID: e.site.Host.UID, GID: e.site.Host.GID}
	// Each exec starts with all of the container's powers in its root, so commands must not be able to change that.
	if e.site.Host.UID == 0 || e.site.Host.GID == 0 {
		setup.Root.Layer = pod.Layer
	}
	return setup, nil
}

func (e *enclosure) Explain(err error) error {
	switch why := e.lost.Load(); {
	case errors.Is(err, protocol.ErrPowerless), errors.Is(err, protocol.ErrUnsupported):
		return msg.WithHint(fmt.Errorf("in the pod, %w", err), "see what docs/reference/kubernetes.md asks of a cluster")
	case errors.Is(err, protocol.ErrLost) && why != nil:
		return fmt.Errorf("%w: %w", protocol.ErrLost, *why)
	}
	return err
}

func (e *enclosure) Abandon() error {
	e.letGo(true)
	return nil
}

func (e *enclosure) Destroy(wait bool) error {
	if e.letGo(wait || e.site.Spec.Limits.Memory > 0); !e.made {
		return nil
	}
	return e.remove(context.Background())
}

// letGo closes the link, which ends the guest. With farewell it waits for the keeper to hear of that.
func (e *enclosure) letGo(farewell bool) {
	e.stream.Close()
	if e.carried == nil {
		e.cancel()
		return
	}
	if farewell {
		select {
		case <-e.carried:
		case <-time.After(farewellPatience):
		}
	}
	e.cancel()
	<-e.carried
}

// carry keeps the link up, over one exec after another.
func (e *enclosure) carry(c *call) {
	defer close(e.carried)
	for {
		err := e.stream.Carry(c)
		if err == nil {
			said := c.complaint.String()
			_ = json.Unmarshal([]byte(said[max(strings.LastIndexByte(said, '{'), 0):]), &e.hits) // it is only ever shown
			return
		}
		if !errors.Is(err, reconnect.ErrProtocol) {
			c, err = e.reconnect()
		}
		if err != nil {
			e.lost.Store(&err)
			e.stream.Fail(err)
			return
		}
	}
}

// reconnect goes on until the cluster says that it is of no use, or the pod must have ended by itself.
func (e *enclosure) reconnect() (*call, error) {
	linger, told := e.site.Spec.Cluster.Linger, false
	for try, overs := 0, 0; pause(e.ctx, try); try++ {
		s, err := e.status(e.ctx)
		if failure := s.failure(); err == nil && errors.Is(failure, wall.ErrGone) {
			return nil, failure
		} else if err == nil && failure != nil {
			return nil, msg.WithHint(failure, "fetch its work with paddock sync, and "+msg.Hint(failure))
		}
		var c *call
		if err == nil {
			c, err = e.join(e.ctx, pod.Link)
		}
		if errors.Is(err, errOver) {
			overs++
		}
		switch {
		case err == nil && told:
			e.site.Notify("the pod " + e.Pod + " can be reached again")
			return c, nil
		case err == nil:
			return c, nil
		case overs > restartTries || time.Since(e.stream.Heard()) > linger+joinPatience:
			return nil, refused("reaching the pod "+e.Pod, err)
		case !told && overs == 0 && try >= 3 && e.ctx.Err() == nil:
			told = true
			e.site.Notify(fmt.Sprintf("the pod %s cannot be reached: %v\n  paddock keeps trying; its programs run on with no network, for up to %v", e.Pod, err, linger))
		}
	}
	return nil, e.ctx.Err()
}

// join returns an exec that has reached the keeper.
func (k kubectl) join(ctx context.Context, purpose pod.Purpose) (*call, error) {
	c, err := k.exec(ctx, pod.Join(purpose))
	if err != nil {
		return nil, err
	}
	if err := c.awaitReady(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *call) awaitReady() error {
	defer time.AfterFunc(joinPatience, c.cancel).Stop()
	switch line, err := c.line(); {
	case err != nil || line == pod.Ready:
		return err
	case line == pod.Over:
		return errOver
	default:
		return fmt.Errorf("the pod answers: %s", msg.Escape(msg.Clip(line)))
	}
}

// pause waits for longer with each try, up to some seconds. It reports whether ctx is still live.
func pause(ctx context.Context, try int) bool {
	return sleep(ctx, 100*time.Millisecond<<min(try, 6))
}

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
