// Package kubernetes is the wall that is a pod, which it reaches through the user's kubectl. Start at [Wall.Start].
// Package pod holds the code that runs inside the pod.
//
// The link is the stream of a kubectl exec, which is reconnected when it breaks. The gateway stays on the user's
// machine, and the guest has its own network namespace in the pod, so isolation never depends on the cluster's
// network. All output of the cluster and the pod is limited in size, and escaped before it is shown.
package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/wall/kubernetes/pod"
)

// Wall starts guests in pods.
type Wall struct{}

// Package sandbox finds these optional interfaces by type assertion, so a mismatch would otherwise go unnoticed.
var (
	_ wall.Checker        = Wall{}
	_ wall.TraitsReporter = Wall{}
	_ wall.Recoverer      = Wall{}
	_ wall.Adapter        = (*enclosure)(nil)
	_ wall.Limiter        = (*enclosure)(nil)
	_ wall.Remote         = (*enclosure)(nil)
)

// Check reports which context kubectl would use. It does not contact the cluster, because that could start a login.
func (Wall) Check(ctx context.Context, h host.Host) (string, error) {
	k, err := newKubectl(h, address{})
	if err != nil {
		return "", err
	}
	name, err := k.currentContext(ctx)
	if err != nil && k.hasServiceAccount() {
		return "kubectl, with this pod's service account (not asked)", nil
	}
	if err != nil {
		return "", msg.WithHint(fmt.Errorf("%w: kubectl: %w", wall.ErrUnavailable, err), "choose a cluster with kubectl config use-context, or --kube-context")
	}
	return "kubectl, with the context " + msg.Escape(name) + " (not asked)", nil
}

// hasServiceAccount reports whether paddock itself runs in a pod with a service account. kubectl uses that account
// when there is no context.
func (k kubectl) hasServiceAccount() bool {
	_, err := os.Stat("/var/run/secrets/kubernetes.io/serviceaccount/token")
	return err == nil && k.host.Getenv("KUBERNETES_SERVICE_HOST") != ""
}

func (k kubectl) currentContext(ctx context.Context) (string, error) {
	name, err := k.run(ctx, nil, "config", "current-context")
	return strings.TrimSpace(string(name)), err
}

// Start starts a guest in a new pod.
func (Wall) Start(ctx context.Context, opts wall.StartOptions) (wall.Enclosure, error) {
	s := opts.Spec
	k, err := newKubectl(opts.Host, address{Context: s.Cluster.Context, Namespace: s.Cluster.Namespace, Pod: podName(opts.Box.ID.Name)})
	if err != nil {
		return nil, err
	}
	if err := checkSpec(s, opts.Host.UID); err != nil {
		return nil, err
	}
	e := newEnclosure(k, opts)
	if err := e.start(ctx); err != nil {
		return nil, errors.Join(err, e.Destroy(false))
	}
	return e, nil
}

// checkSpec returns an error if the user with this uid cannot have such a sandbox in a pod.
func checkSpec(wanted *spec.Spec, uid int) error {
	localImage := strings.HasPrefix(wanted.Image, "/") || strings.HasPrefix(wanted.Image, "docker-daemon:") || strings.HasPrefix(wanted.Image, "sha256:")
	switch {
	case wanted.Image == "" || localImage:
		return msg.WithHint(errors.New("the kubernetes wall needs an image that the cluster can pull"), "push one to a registry, and name it with --image")
	case wanted.Limits.PIDs > 0:
		return msg.WithHint(errors.New("the limits cannot be enforced: a pod cannot ask for a limit on processes"),
			"leave out --pids; the cluster's administrator sets podPidsLimit for each node")
	// In a nested mount namespace, root could move the container's /run, and so choose which program the next exec
	// starts.
	case wanted.Nested && uid == 0:
		return msg.WithHint(errors.New("root cannot use --nested in a pod, as commands could then get the container's capabilities"),
			"leave out --nested, or run paddock as an ordinary user")
	}
	return nil
}

// openHandle decodes a stored handle, and returns a kubectl for its pod.
func openHandle(h host.Host, handle string) (kubectl, error) {
	var a address
	if err := json.Unmarshal([]byte(handle), &a); err != nil || !strings.HasPrefix(a.Pod, "paddock-") {
		return kubectl{}, fmt.Errorf("%s does not name a paddock pod", msg.Escape(handle))
	}
	return newKubectl(h, a)
}

// Reopen stops whatever still runs in the pod, and returns a stream that serves the pod's copies.
func (Wall) Reopen(ctx context.Context, h host.Host, handle string) (io.ReadWriteCloser, error) {
	k, err := openHandle(h, handle)
	if err != nil {
		return nil, err
	}
	// The loop retries because a container that has failed takes a few seconds to restart.
	for try := 0; ; try++ {
		proc, err := k.join(ctx, pod.Fetch)
		if err == nil {
			return proc, nil
		}
		status, statusErr := k.status(ctx)
		if statusErr == nil && status.goneError() != nil {
			return nil, status.goneError()
		}
		// backoff sleeps, so it is called only if another try could help.
		if statusErr != nil || try == restartTries || !backoff(ctx, try) {
			return nil, kubectlError("reaching the pod "+k.Pod, cmp.Or(statusErr, err))
		}
	}
}

// Discard removes the pod.
func (Wall) Discard(ctx context.Context, h host.Host, handle string) error {
	k, err := openHandle(h, handle)
	if err != nil {
		return err
	}
	return k.remove(ctx)
}

// confirmation is written to the input of kubectl delete. If the user's kuberc makes delete interactive, kubectl would
// otherwise remove nothing and still report success. Before version 1.29, kubectl has no flag that turns the question
// off.
const confirmation = "y"

// deleteArgs returns the arguments that delete a pod without waiting for its node. The node takes seconds to clean up,
// and may be unreachable.
func deleteArgs(name string) []string {
	return []string{"delete", "pod", name, "--ignore-not-found", "--force", "--grace-period=0", "--wait=false"}
}

func (k kubectl) remove(ctx context.Context) error {
	if _, err := k.run(ctx, []byte(confirmation+"\n"), deleteArgs(k.Pod)...); err != nil {
		return msg.WithHint(fmt.Errorf("removing the pod %s: %w", k.Pod, err), "it ends by itself after --kube-linger, or with kubectl delete pod "+k.Pod)
	}
	return nil
}

// kubectlError wraps an error from kubectl, and adds a hint that fits its text. The step that failed is named by
// doing.
func kubectlError(doing string, err error) error {
	hint := "check that this works: kubectl get pods"
	switch text := err.Error(); {
	case strings.Contains(text, "PodSecurity"):
		hint = "use a namespace with the label pod-security.kubernetes.io/enforce=privileged; docs/reference/kubernetes.md says why"
	case strings.Contains(text, " cannot ") && strings.Contains(text, "forbidden"):
		hint = "ask for the Role in docs/kubernetes-role.yaml, or choose another --kube-namespace"
	case strings.Contains(text, "forbidden") || strings.Contains(text, "is invalid"):
		hint = "change what the cluster objects to; docs/reference/kubernetes.md has the settings"
	}
	return msg.WithHint(fmt.Errorf("%s: %w", doing, err), cmp.Or(msg.Hint(err), hint))
}
