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
	// startTimeout is long enough for the cluster to add a node and pull a large image.
	startTimeout = 10 * time.Minute
	// eventInterval is how often the pod's events are fetched to explain a slow start.
	eventInterval = 10 * time.Second
	// watchTimeout is how often a watch is restarted, in case its connection has stalled.
	watchTimeout = time.Minute
)

// start creates the pod and its NetworkPolicy, waits for the pod to run, delivers the guest and connects the link.
func (e *enclosure) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("timed out after %v", startTimeout))
	defer cancel()
	dismiss, err := e.startJanitor()
	if err != nil {
		return err
	}
	defer dismiss()
	created, err := e.create(ctx)
	if err != nil {
		return kubectlError("making the pod", err)
	}
	guestFor := startPacking(e.opts)
	// The policy is created while the pod starts. It exists before the guest is delivered, and so before anything runs
	// in the pod.
	policy, _ := json.Marshal(newPolicy(created))
	policyDone := make(chan error, 1)
	go func() {
		_, err := e.run(ctx, policy, "create", "--filename=-", "--validate=false")
		policyDone <- err
		if err != nil {
			cancel()
		}
	}()
	err = e.awaitRunning(ctx)
	policyErr := <-policyDone
	if policyErr != nil && !errors.Is(policyErr, context.Canceled) {
		return kubectlError("making the pod's NetworkPolicy", policyErr)
	}
	if err := cmp.Or(err, policyErr); err != nil {
		return err
	}
	proc, err := e.exec(e.ctx, pod.DeliverCommand())
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { proc.Close() })
	defer stop()
	if e.guest, err = deliver(proc, guestFor); err != nil {
		proc.Close()
		return e.explainDeliveryFailure(ctx, err)
	}
	e.linkDone = make(chan struct{})
	go e.maintainLink(proc)
	return nil
}

// startJanitor starts a shell that deletes the pod if this process dies before it calls dismiss. A pod that is still
// pending would never end by itself.
func (e *enclosure) startJanitor() (dismiss func(), err error) {
	cmd, _, err := e.command(context.Background(), deleteArgs(e.Pod)...)
	if err != nil {
		return nil, err
	}
	// The sleep gives a request to create the pod, which may still be in flight, time to arrive.
	const script = `read -r dismissed || { sleep 2; echo ` + confirmation + ` | "$@"; }`
	cmd.Path = "/bin/sh"
	cmd.Args = append([]string{"sh", "-c", script, "paddock-janitor"}, cmd.Args...)
	cmd.Stderr = nil
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	return func() {
		_, _ = io.WriteString(stdin, "\n")
		_ = cmd.Wait() // The janitor may have been killed.
	}, err
}

// create creates the pod, and records its context and namespace in the enclosure's address.
func (e *enclosure) create(ctx context.Context) (metadata, error) {
	current := e.Context
	var contextLookup sync.WaitGroup
	if current == "" {
		// The error is ignored because there is no context when paddock itself runs in a pod.
		contextLookup.Go(func() { current, _ = e.currentContext(ctx) })
	}
	manifest, _ := json.Marshal(newPod(e.Pod, e.opts))
	output, err := e.run(ctx, manifest, "create", "--filename=-", "--validate=false", "--output=json")
	contextLookup.Wait()
	e.Context = current
	// A request that was cancelled may still have reached the cluster.
	e.created = err == nil || ctx.Err() != nil
	var created podStatus
	if err == nil {
		err = json.Unmarshal(output, &created)
	}
	e.Namespace = cmp.Or(created.Metadata.Namespace, e.Namespace)
	return created.Metadata, err
}

// awaitRunning waits until the container runs. Meanwhile it tells the user what the cluster is waiting for.
func (e *enclosure) awaitRunning(ctx context.Context) error {
	var last atomic.Pointer[string]
	reportPending := func(reason statusReason) {
		before := last.Swap(new(reason.String()))
		if before == nil || *before != reason.String() {
			e.opts.Notify("the pod " + e.Pod + " is pending: " + reason.String())
		}
	}
	explaining, stop := context.WithCancel(ctx)
	var explainer sync.WaitGroup
	defer explainer.Wait()
	defer stop()
	explainer.Go(func() {
		for sleep(explaining, eventInterval) {
			if event, err := e.lastEvent(explaining); err == nil && event.Reason != "FailedScheduling" {
				reportPending(event)
			}
		}
	})
	for try := 0; ; try++ {
		if running, err := e.watch(ctx, reportPending); running || err != nil {
			return err
		}
		if backoff(ctx, try) {
			continue
		}
		err := fmt.Errorf("waiting for the pod %s: %w", e.Pod, context.Cause(ctx))
		if reason := last.Load(); reason != nil {
			err = fmt.Errorf("%w: %s", err, *reason)
		}
		return msg.WithHint(err, "lower --memory or --cpus, or choose other nodes with --kube-node-selector")
	}
}

// watch follows the pod's status until the pod runs or fails. It returns false and no error if the watch ends first,
// and should be restarted.
func (e *enclosure) watch(ctx context.Context, reportPending func(statusReason)) (running bool, err error) {
	// The timeout is a context, because with --request-timeout kubectl would not use the service account of a pod that
	// it runs in. If this kubectl outlives paddock, it exits when it tries to print that the janitor has deleted the
	// pod.
	limited, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	proc, err := e.kubectl.start(limited, "get", "pod", e.Pod, "--watch", "--output=json")
	if err != nil {
		return false, cmp.Or(ctx.Err(), err)
	}
	defer proc.Close()
	updates := json.NewDecoder(io.LimitReader(proc, maxStdout))
	for gotUpdate := false; ; gotUpdate = true {
		var status podStatus
		if err := updates.Decode(&status); err != nil {
			if gotUpdate || limited.Err() != nil {
				return false, nil
			}
			return false, kubectlError("watching the pod", proc.closeWithError(err))
		}
		if now, _ := status.container(); status.failureError() != nil || now.Running != nil {
			return now.Running != nil, status.failureError()
		}
		if reason, pending := status.condition("PodScheduled", "False"); pending {
			reportPending(reason)
		}
	}
}

// explainDeliveryFailure returns the cluster's reason for a failed delivery if it has one, and otherwise err. It waits
// first, because the cluster can take a second to record a reason.
func (e *enclosure) explainDeliveryFailure(ctx context.Context, err error) error {
	if msg.Hint(err) != "" || !sleep(ctx, 2*time.Second) {
		return cmp.Or(context.Cause(ctx), err)
	}
	if status, statusErr := e.status(ctx); statusErr == nil && status.failureError() != nil {
		return status.failureError()
	}
	if !strings.Contains(err.Error(), "forbidden") {
		err = msg.WithHint(err, "see what docs/reference/kubernetes.md asks of an image and a cluster")
	}
	return kubectlError("putting paddock in the pod", err)
}
