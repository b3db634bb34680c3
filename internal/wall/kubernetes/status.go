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

const maxMessage = 600

// A cause is the cluster's own word on something. The pod can write a part of it.
type cause struct {
	Reason, Message string
}

func (c cause) String() string {
	message := strings.Join(strings.Fields(c.Message), " ")
	return msg.Escape(strings.Trim(c.Reason+": "+message[:min(len(message), maxMessage)], ": "))
}

type state struct {
	Running             *struct{}
	Waiting, Terminated *cause
}

type condition struct {
	Type, Status string
	cause
}

// A status is what is read of a pod.
type status struct {
	Metadata metadata
	Status   struct {
		Phase string
		cause
		Conditions        []condition
		ContainerStatuses []struct {
			Name             string
			State, LastState state
		}
	}
}

func (s status) container() (now, before state) {
	for _, c := range s.Status.ContainerStatuses {
		if c.Name == containerName {
			return c.State, c.LastState
		}
	}
	return now, before
}

func (s status) condition(kind, holds string) (cause, bool) {
	for _, c := range s.Status.Conditions {
		if c.Type == kind && c.Status == holds {
			return c.cause, true
		}
	}
	return cause{}, false
}

// gone says why the pod's volume is no more, or returns nil.
func (s status) gone() error {
	why, disrupted := s.condition("DisruptionTarget", "True")
	next := "what had not come back is lost; start the sandbox again"
	switch {
	case s.Status.Phase == "Failed" && s.Status.Reason != "":
		why = s.Status.cause
	case s.Metadata.Deleted == "" && s.Status.Phase != "Failed" && s.Status.Phase != "Succeeded" && s.Status.Phase != "":
		return nil
	case disrupted:
	case s.Status.Phase == "Succeeded" && s.Metadata.Deleted == "":
		why.Message, next = "it ended by itself, as paddock stayed away", "a longer --kube-linger keeps it for longer"
	default:
		why.Message = "it was deleted"
	}
	return msg.WithHint(fmt.Errorf("the pod %s %w: %v", msg.Escape(s.Metadata.Name), wall.ErrGone, why), next)
}

// failure says why the pod has no guest and will have none, or returns nil.
func (s status) failure() error {
	if err := s.gone(); err != nil {
		return err
	}
	now, before := s.container()
	why, next := cmp.Or(now.Terminated, before.Terminated), "see what docs/reference/kubernetes.md asks of an image and a cluster"
	switch {
	case why != nil && why.Reason == "OOMKilled":
		next = "raise --memory; files in /tmp count too"
	case why != nil:
	case now.Waiting == nil:
		return nil
	case strings.Contains(now.Waiting.Reason, "Image"):
		why, next = now.Waiting, "name an image that the cluster's nodes can pull; a login comes from the namespace's default service account"
	case strings.HasSuffix(now.Waiting.Reason, "Error"):
		why = now.Waiting
	default:
		return nil
	}
	return msg.WithHint(fmt.Errorf("the pod %s has failed: %v", msg.Escape(s.Metadata.Name), why), next)
}

func (k kubectl) status(ctx context.Context) (status, error) {
	answer, err := k.run(ctx, nil, "get", "pod", k.Pod, "--output=json", "--ignore-not-found")
	s := status{Metadata: metadata{Name: k.Pod}}
	if err == nil && len(answer) > 0 {
		err = json.Unmarshal(answer, &s)
	}
	return s, err
}

// lastEvent returns the latest that the cluster has noted of the pod.
func (k kubectl) lastEvent(ctx context.Context) (cause, error) {
	answer, err := k.run(ctx, nil, "get", "events", "--field-selector=involvedObject.name="+k.Pod, "--sort-by=.lastTimestamp", "--output=json")
	var events struct{ Items []cause }
	if err == nil {
		err = json.Unmarshal(answer, &events)
	}
	for _, event := range slices.Backward(events.Items) {
		if event.Reason != "Scheduled" {
			return event, err
		}
	}
	return cause{}, cmp.Or(err, errors.New("there is no event"))
}
