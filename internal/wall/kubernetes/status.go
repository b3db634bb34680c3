package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// maxMessage is the most that is shown of a message from the cluster.
const maxMessage = 600

// A statusReason is an explanation from the cluster. The pod can control part of its text, so String escapes it.
type statusReason struct {
	Reason, Message string
}

func (r statusReason) String() string {
	message := strings.Join(strings.Fields(r.Message), " ")
	return msg.Escape(strings.Trim(r.Reason+": "+message[:min(len(message), maxMessage)], ": "))
}

type containerState struct {
	Running             *struct{}
	Waiting, Terminated *statusReason
}

type condition struct {
	Type, Status string
	statusReason
}

// A podStatus holds the fields that paddock reads from a pod. The field names match those of the Kubernetes API.
type podStatus struct {
	Metadata metadata
	Status   struct {
		Phase string
		statusReason
		Conditions        []condition
		ContainerStatuses []struct {
			Name             string
			State, LastState containerState
		}
	}
}

// container returns the current and the previous state of the sandbox's container.
func (s podStatus) container() (now, before containerState) {
	for _, c := range s.Status.ContainerStatuses {
		if c.Name == containerName {
			return c.State, c.LastState
		}
	}
	return now, before
}

// condition returns the reason for the pod's condition of the given type, if that condition has the given status.
func (s podStatus) condition(kind, wantStatus string) (statusReason, bool) {
	for _, c := range s.Status.Conditions {
		if c.Type == kind && c.Status == wantStatus {
			return c.statusReason, true
		}
	}
	return statusReason{}, false
}

// goneError returns an error that wraps wall.ErrGone if the pod's volume no longer exists, and otherwise nil.
func (s podStatus) goneError() error {
	reason, disrupted := s.condition("DisruptionTarget", "True")
	hint := "what had not come back is lost; start the sandbox again"
	// An empty phase means that the cluster did not find the pod.
	ended := s.Status.Phase == "Failed" || s.Status.Phase == "Succeeded" || s.Status.Phase == ""
	switch {
	case s.Status.Phase == "Failed" && s.Status.Reason != "":
		reason = s.Status.statusReason
	case s.Metadata.Deleted == "" && !ended:
		return nil
	case disrupted:
	// The condition has the reason.
	case s.Status.Phase == "Succeeded" && s.Metadata.Deleted == "":
		reason.Message, hint = "it ended by itself, as paddock stayed away", "a longer --kube-linger keeps it for longer"
	default:
		reason.Message = "it was deleted"
	}
	return msg.WithHint(fmt.Errorf("the pod %s %w: %v", msg.Escape(s.Metadata.Name), wall.ErrGone, reason), hint)
}

// failureError returns an error if the pod has no guest and will not get one, and otherwise nil.
func (s podStatus) failureError() error {
	if err := s.goneError(); err != nil {
		return err
	}
	now, before := s.container()
	reason := cmp.Or(now.Terminated, before.Terminated)
	hint := "see what docs/reference/kubernetes.md asks of an image and a cluster"
	switch {
	case reason != nil && reason.Reason == "OOMKilled":
		hint = "raise --memory; files in /tmp count too"
	case reason != nil:
	// The container has exited for another reason.
	case now.Waiting == nil:
		return nil
	case strings.Contains(now.Waiting.Reason, "Image"):
		reason, hint = now.Waiting, "name an image that the cluster's nodes can pull; a login comes from the namespace's default service account"
	case strings.HasSuffix(now.Waiting.Reason, "Error"):
		reason = now.Waiting
	default:
		return nil
	}
	return msg.WithHint(fmt.Errorf("the pod %s has failed: %v", msg.Escape(s.Metadata.Name), reason), hint)
}

// status fetches the pod's status. A pod that does not exist is not an error: its phase is empty.
func (k kubectl) status(ctx context.Context) (podStatus, error) {
	output, err := k.run(ctx, nil, "get", "pod", k.Pod, "--output=json", "--ignore-not-found")
	s := podStatus{Metadata: metadata{Name: k.Pod}}
	if err == nil && len(output) > 0 {
		err = json.Unmarshal(output, &s)
	}
	return s, err
}

// lastEvent returns the pod's most recent event, other than the one that says that it was scheduled.
func (k kubectl) lastEvent(ctx context.Context) (statusReason, error) {
	output, err := k.run(ctx, nil, "get", "events", "--field-selector=involvedObject.name="+k.Pod, "--sort-by=.lastTimestamp", "--output=json")
	var events struct{ Items []statusReason }
	if err == nil {
		err = json.Unmarshal(output, &events)
	}
	for _, event := range slices.Backward(events.Items) {
		if event.Reason != "Scheduled" {
			return event, err
		}
	}
	return statusReason{}, cmp.Or(err, errors.New("there is no event"))
}
