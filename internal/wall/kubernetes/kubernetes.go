// Package kubernetes is the wall that is a pod, reached through the user's kubectl. Start at [Wall.Start].
//
// The link is an exec stream, which is made again when it breaks. The gateway stays on the user's machine,
// and the guest has a network namespace of its own in the pod, so the cluster's network is never relied on.
// Package pod is the other side. What the cluster and the pod say is bounded, and escaped before it is shown.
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

// Check does not ask the cluster, which could start a login.
func (Wall) Check(ctx context.Context, h host.Host) (string, error) {
	k, err := newKubectl(h, address{})
	if err != nil {
		return "", err
	}
	name, err := k.currentContext(ctx)
	if err != nil && k.hasServiceAccount() {
		return "kubectl, with this pod's service account (not asked)", nil
	} else if err != nil {
		return "", msg.WithHint(fmt.Errorf("%w: kubectl: %w", wall.ErrUnavailable, err), "choose a cluster with kubectl config use-context, or --kube-context")
	}
	return "kubectl, with the context " + msg.Escape(name) + " (not asked)", nil
}

// hasServiceAccount reports whether paddock runs in a pod whose login kubectl uses when there is no context.
func (k kubectl) hasServiceAccount() bool {
	_, err := os.Stat("/var/run/secrets/kubernetes.io/serviceaccount/token")
	return err == nil && k.host.Getenv("KUBERNETES_SERVICE_HOST") != ""
}

func (k kubectl) currentContext(ctx context.Context) (string, error) {
	name, err := k.run(ctx, nil, "config", "current-context")
	return strings.TrimSpace(string(name)), err
}

// Start starts a guest.
func (Wall) Start(ctx context.Context, site wall.Site) (wall.Enclosure, error) {
	s := site.Spec
	k, err := newKubectl(site.Host, address{Context: s.Cluster.Context, Namespace: s.Cluster.Namespace, Pod: podName(site.Box.ID.Name)})
	if err != nil {
		return nil, err
	}
	if err := unfit(s, site.Host.UID); err != nil {
		return nil, err
	}
	e := newEnclosure(k, site)
	if err := e.start(ctx); err != nil {
		return nil, errors.Join(err, e.Destroy(false))
	}
	return e, nil
}

// unfit says why a user cannot have such a sandbox in a pod.
func unfit(s *spec.Spec, uid int) error {
	switch {
	case s.Image == "" || strings.HasPrefix(s.Image, "/") || strings.HasPrefix(s.Image, "docker-daemon:") || strings.HasPrefix(s.Image, "sha256:"):
		return msg.WithHint(errors.New("the kubernetes wall needs an image that the cluster can pull"), "push one to a registry, and name it with --image")
	case s.Limits.PIDs > 0:
		return msg.WithHint(errors.New("the limits cannot be enforced: a pod cannot ask for a limit on processes"),
			"leave out --pids; the cluster's administrator sets podPidsLimit for each node")
	// In a mount namespace of its own, root could move the container's /run, and so choose the program that the next exec starts.
	case s.Nested && uid == 0:
		return msg.WithHint(errors.New("root cannot use --nested in a pod, as commands could then get the container's capabilities"),
			"leave out --nested, or run paddock as an ordinary user")
	}
	return nil
}

func open(h host.Host, handle string) (kubectl, error) {
	var a address
	if err := json.Unmarshal([]byte(handle), &a); err != nil || !strings.HasPrefix(a.Pod, "paddock-") {
		return kubectl{}, fmt.Errorf("%s names no pod of paddock's", msg.Escape(handle))
	}
	return newKubectl(h, a)
}

// Reopen ends whatever still runs in the pod.
func (Wall) Reopen(ctx context.Context, h host.Host, handle string) (io.ReadWriteCloser, error) {
	k, err := open(h, handle)
	if err != nil {
		return nil, err
	}
	// A container that has failed takes some seconds to come back.
	for try := 0; ; try++ {
		c, err := k.join(ctx, pod.Fetch)
		if err == nil {
			return c, nil
		}
		s, statusErr := k.status(ctx)
		if statusErr == nil && s.gone() != nil {
			return nil, s.gone()
		}
		if statusErr != nil || try == restartTries || !pause(ctx, try) {
			return nil, refused("reaching the pod "+k.Pod, cmp.Or(statusErr, err))
		}
	}
}

// Discard removes the pod.
func (Wall) Discard(ctx context.Context, h host.Host, handle string) error {
	k, err := open(h, handle)
	if err != nil {
		return err
	}
	return k.remove(ctx)
}

// confirmation is the input of a removal. Under a kuberc that makes delete interactive, kubectl would otherwise
// remove nothing and report success. A kubectl before 1.29 has no flag that turns the question off.
const confirmation = "y"

// removal does not wait for the node, which takes seconds to clear up, and may be out of reach.
func removal(name string) []string {
	return []string{"delete", "pod", name, "--ignore-not-found", "--force", "--grace-period=0", "--wait=false"}
}

func (k kubectl) remove(ctx context.Context) error {
	if _, err := k.run(ctx, []byte(confirmation+"\n"), removal(k.Pod)...); err != nil {
		return msg.WithHint(fmt.Errorf("removing the pod %s: %w", k.Pod, err), "it ends by itself after --kube-linger, or with kubectl delete pod "+k.Pod)
	}
	return nil
}

// refused adds the next step to an error of kubectl's.
func refused(doing string, err error) error {
	next := "check that this works: kubectl get pods"
	switch said := err.Error(); {
	case strings.Contains(said, "PodSecurity"):
		next = "use a namespace with the label pod-security.kubernetes.io/enforce=privileged; docs/reference/kubernetes.md says why"
	case strings.Contains(said, " cannot ") && strings.Contains(said, "forbidden"):
		next = "ask for the Role in docs/kubernetes-role.yaml, or choose another --kube-namespace"
	case strings.Contains(said, "forbidden") || strings.Contains(said, "is invalid"):
		next = "change what the cluster objects to; docs/reference/kubernetes.md has the settings"
	}
	return msg.WithHint(fmt.Errorf("%s: %w", doing, err), cmp.Or(msg.Hint(err), next))
}
