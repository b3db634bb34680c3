package kubernetes

import (
	"encoding/json"
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/wall"
)

func inContainer(states string) string {
	return `{"status":{"phase":"Running","containerStatuses":[{"name":"sidecar","state":{"terminated":{"reason":"Error"}}},{"name":"sandbox",` + states + `}]}}`
}

func TestStatusGivesTheClustersReason(t *testing.T) {
	for _, c := range []struct {
		pod, says string
		gone      bool
	}{
		{`{"status":{"phase":"Pending"}}`, "", false},
		{inContainer(`"state":{"running":{}}`), "", false},
		{inContainer(`"state":{"waiting":{"reason":"ContainerCreating"}}`), "", false},
		{inContainer(`"state":{"waiting":{"reason":"ImagePullBackOff","message":"no\nsuch"}}`), "ImagePullBackOff: no such", false},
		{inContainer(`"state":{"running":{}},"lastState":{"terminated":{"reason":"OOMKilled"}}`), "OOMKilled", false},
		{`{"status":{"phase":"Failed","reason":"Evicted","message":"low on disk"}}`, "Evicted: low on disk", true},
		{`{"metadata":{"deletionTimestamp":"now"},"status":{"phase":"Running"}}`, "it was deleted", true},
		{`{"status":{"phase":"Succeeded"}}`, "ended by itself", true},
		{`{}`, "it was deleted", true},
	} {
		var s podStatus
		if err := json.Unmarshal([]byte(c.pod), &s); err != nil {
			t.Fatal(err)
		}
		err := s.failureError()
		if (err == nil) != (c.says == "") || err != nil && !strings.Contains(err.Error(), c.says) || errors.Is(err, wall.ErrGone) != c.gone {
			t.Errorf("%s: got %v", c.pod, err)
		}
	}
}

func FuzzWhatTheClusterSays(f *testing.F) {
	f.Add(inContainer(`"state":{"terminated":{"reason":"Error","message":"\u001b[2J"}}`))
	f.Add("Warning: old\nerror: \x1b[2J\ncommand terminated with exit code 1\n")
	f.Fuzz(func(t *testing.T, text string) {
		var s podStatus
		_ = json.Unmarshal([]byte(text), &s)
		stderr := tailBuffer{limit: 100}
		stderr.Write([]byte(text))
		for _, err := range []error{s.failureError(), stderr.lastErrorOr(nil)} {
			if err != nil && strings.ContainsAny(err.Error(), "\x1b\r\n") {
				t.Errorf("got %q", err)
			}
		}
		if name := podName(text); len(name) > 63 || !regexp.MustCompile(`^[a-z][a-z0-9-]*[a-z0-9]$`).MatchString(name) {
			t.Errorf("a pod cannot be named %q", name)
		}
	})
}
