package protocol

import (
	"context"
	"slices"
	"time"
)

// MaxPorts bounds the listening ports that a guest reports.
const MaxPorts = 1024

// Usage is what the guest says of its processes. It is for showing, and for telling when a sandbox is idle.
type Usage struct {
	// CPU is the time that commands have used, those that have ended included.
	CPU time.Duration `json:"cpu"`
	// Memory is what the processes hold beyond mapped files, in bytes.
	Memory    int64 `json:"memory"`
	Processes int   `json:"processes"`
	// Running counts the processes that are on a CPU, or wait for one or for a disk.
	Running int `json:"running"`
	// Turnover changes when a process starts or ends. The last process id would change with each thread too.
	Turnover uint64 `json:"turnover"`
	// Job is the age of the youngest job, or zero without one. A job is a process group that a
	// command with a terminal has started below itself, and that listens on no port.
	Job time.Duration `json:"job,omitempty"`
}

// Usage looks at every process inside.
func (c *Client) Usage(ctx context.Context) (Usage, error) {
	a, err := c.open(ctx, request{Op: opUsage}, nil, 0)
	if err != nil {
		return Usage{}, err
	}
	a.close()
	a.Usage.Memory = max(a.Usage.Memory, 0)
	return a.Usage, nil
}

// AwaitPorts returns the TCP ports that Dial would find a command's server on, once they differ from known. Both are sorted.
func (c *Client) AwaitPorts(ctx context.Context, known []uint16) ([]uint16, error) {
	a, err := c.open(ctx, request{Op: opPorts, Ports: known}, nil, 0)
	if err != nil {
		return nil, err
	}
	a.close()
	return TidyPorts(a.Ports), nil
}

// TidyPorts sorts ports in place, and returns the lowest MaxPorts that differ and are not zero.
func TidyPorts(ports []uint16) []uint16 {
	slices.Sort(ports)
	ports = slices.DeleteFunc(slices.Compact(ports), func(port uint16) bool { return port == 0 })
	return ports[:min(len(ports), MaxPorts)]
}
