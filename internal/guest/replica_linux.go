package guest

import (
	"io"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// A replicaServer keeps copies of the host's files for a guest that runs on another machine.
type replicaServer struct {
	once   sync.Once
	server *replica.Server
	err    error
}

// Copies returns the function that serves one stream for the replicas in dir. The first call opens dir, so it must come
// before Setup, after which dir is no longer visible.
func (c *replicaServer) Copies(dir string) (func(io.ReadWriter) error, error) {
	c.once.Do(func() { c.server, c.err = replica.NewServer(dir) })
	return c.server.Serve, c.err
}
