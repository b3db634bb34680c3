package supervisor

import (
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
)

// usagePatience is how long a guest that is slow to answer holds up a status.
const usagePatience = time.Second

// A Forward is a port of the sandbox's that is published on the host's loopback.
type Forward struct {
	Host  uint16 `json:"host"`
	Guest uint16 `json:"guest"`
	// Auto says that it was published because a server began to listen.
	Auto bool `json:"auto"`
}

// usage takes a look inside. Only one question is ever open, however long the guest takes over it.
func (s *server) usage(live *sandbox.Live) (protocol.Usage, bool) {
	answer := make(chan protocol.Usage, 1)
	patience := time.After(usagePatience)
	select {
	case s.looking <- struct{}{}:
	case <-patience:
		return protocol.Usage{}, false
	}
	go func() {
		defer func() { <-s.looking }()
		defer close(answer)
		if usage, err := live.Guest().Usage(s.ctx); err == nil {
			answer <- usage
		}
	}()
	select {
	case usage, ok := <-answer:
		return usage, ok
	case <-patience:
		return protocol.Usage{}, false
	}
}

// inspect fills in what the sandbox uses and publishes.
func (s *server) inspect(status *Status) {
	live, err := s.running()
	if err != nil {
		return
	}
	usage, _ := s.usage(live)
	status.Memory, status.Processes = usage.Memory, usage.Processes
	for _, f := range live.Published() {
		status.Forwards = append(status.Forwards, Forward{f.Host, f.Guest, f.Auto})
	}
}
