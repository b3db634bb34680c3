package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

const (
	// startPatience leaves time for a new node and a large image.
	startPatience = 10 * time.Minute
	// eventInterval is how often a slow start is explained.
	eventInterval = 10 * time.Second
	// watchTimeout is when a watch is made anew, in case its connection has stalled.
	watchTimeout = time.Minute
)

func (e *enclosure) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, fmt.Errorf("it has not started in %v", startPatience))
	defer cancel()
	dismiss, err := e.janitor()
	if err != nil {
		return err
	}
	defer dismiss()
	made, err := e.create(ctx)
	if err != nil {
		return refused("making the pod", err)
	}
	guestFor := startPacking(e.site)
	// The policy is made while the pod starts, and is there before anything runs in it.
	policy, _ := json.Marshal(newPolicy(made))
	denied := make(chan error, 1)
	go func() {
		_, err := e.run(ctx, policy, "create", "--filename=-", "--validate=false")
		if denied <- err; err != nil {
			cancel()
		}
	}()
	err = e.await(ctx)
	if deniedErr := <-denied; deniedErr != nil && !errors.Is(deniedErr, context.Canceled) {
		return refused("making the pod's NetworkPolicy", deniedErr)
	} else if err = cmp.Or(err, deniedErr); err != nil {
		return err
	}
	c, err := e.exec(e.ctx, pod.Deliver())
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if e.guest, err = deliver(c, guestFor); err != nil {
		c.Close()
		return e.whyNot(ctx, err)
	}
	e.carried = make(chan struct{})
	go e.carry(c)
	return nil
}

// janitor has a shell remove the pod if this process dies before it is dismissed. A pod that is pending would never end by itself.
func (e *enclosure) janitor() (dismiss func(), err error) {
	cmd, _, err := e.command(context.Background(), removal(e.Pod)...)
	if err != nil {
		return nil, err
	}
	// The pause is for a request to make the pod that is still on its way.
	const script = `read -r dismissed || { sleep 2; echo ` + confirmation + ` | "$@"; }`
	cmd.Path, cmd.Args, cmd.Stderr = "/bin/sh", append([]string{"sh", "-c", script, "paddock-janitor"}, cmd.Args...), nil
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	return func() {
		_, _ = io.WriteString(stdin, "\n")
		_ = cmd.Wait() // it may have been killed
	}, err
}

// create makes the pod, and settles in which context and namespace it is.
func (e *enclosure) create(ctx context.Context) (metadata, error) {
	current := e.Context
	var asking sync.WaitGroup
	if current == "" {
		// In a pod of the cluster itself there is none.
		asking.Go(func() { current, _ = e.currentContext(ctx) })
	}
	manifest, _ := json.Marshal(newPod(e.Pod, e.site))
	answer, err := e.run(ctx, manifest, "create", "--filename=-", "--validate=false", "--output=json")
	asking.Wait()
	// A request that was cut short may have arrived.
	e.Context, e.made = current, err == nil || ctx.Err() != nil
	var made status
	if err == nil {
		err = json.Unmarshal(answer, &made)
	}
	e.Namespace = cmp.Or(made.Metadata.Namespace, e.Namespace)
	return made.Metadata, err
}

// await returns when the container runs, and meanwhile tells the user what the cluster is waiting for.
func (e *enclosure) await(ctx context.Context) error {
	var last atomic.Pointer[string]
	tell := func(c cause) {
		if before := last.Swap(new(c.String())); before == nil || *before != c.String() {
			e.site.Notify("the pod " + e.Pod + " is pending: " + c.String())
		}
	}
	explaining, stop := context.WithCancel(ctx)
	var explainer sync.WaitGroup
	defer explainer.Wait()
	defer stop()
	explainer.Go(func() {
		for sleep(explaining, eventInterval) {
			if event, err := e.lastEvent(explaining); err == nil && event.Reason != "FailedScheduling" {
				tell(event)
			}
		}
	})
	for try := 0; ; try++ {
		if running, err := e.watch(ctx, tell); running || err != nil {
			return err
		}
		if pause(ctx, try) {
			continue
		}
		err := fmt.Errorf("waiting for the pod %s: %w", e.Pod, context.Cause(ctx))
		if why := last.Load(); why != nil {
			err = fmt.Errorf("%w: %s", err, *why)
		}
		return msg.WithHint(err, "ask for less, or for other nodes")
	}
}

// watch follows the pod until it runs or fails, or the watch ends.
func (e *enclosure) watch(ctx context.Context, tell func(cause)) (running bool, err error) {
	// With --request-timeout, kubectl would not log in as the service account of the pod that it runs in.
	// One that outlives paddock ends when it writes that the janitor has removed the pod.
	limited, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	c, err := e.kubectl.start(limited, "get", "pod", e.Pod, "--watch", "--output=json")
	if err != nil {
		return false, cmp.Or(ctx.Err(), err)
	}
	defer c.Close()
	updates := json.NewDecoder(io.LimitReader(c, maxAnswer))
	for heard := false; ; heard = true {
		var s status
		if err := updates.Decode(&s); err != nil && (heard || limited.Err() != nil) {
			return false, nil
		} else if err != nil {
			return false, refused("watching the pod", c.failure(err))
		}
		if now, _ := s.container(); s.failure() != nil || now.Running != nil {
			return now.Running != nil, s.failure()
		}
		if why, pending := s.condition("PodScheduled", "False"); pending {
			tell(why)
		}
	}
}

// whyNot prefers the cluster's reason for a delivery that failed. It can take a second to have one.
func (e *enclosure) whyNot(ctx context.Context, err error) error {
	if msg.Hint(err) != "" || !sleep(ctx, 2*time.Second) {
		return cmp.Or(context.Cause(ctx), err)
	}
	if s, statusErr := e.status(ctx); statusErr == nil && s.failure() != nil {
		return s.failure()
	}
	if !strings.Contains(err.Error(), "forbidden") {
		err = msg.WithHint(err, "see what docs/reference/kubernetes.md asks of an image and a cluster")
	}
	return refused("putting paddock in the pod", err)
}
