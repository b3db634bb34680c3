package guest

import (
	"io"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// copies serves the host's files to a guest on another machine. The first request comes before Setup takes their directory out of sight.
type copies struct {
	once   sync.Once
	server *replica.Server
	err    error
}

func (c *copies) Copies(dir string) (func(io.ReadWriter) error, error) {
	c.once.Do(func() { c.server, c.err = replica.NewServer(dir) })
	return c.server.Serve, c.err
}
