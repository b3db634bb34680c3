package protocol

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/mux"
)

// Process is a command that runs inside.
type Process struct {
	client *Client
	stream *mux.Stream
	piping piping

	exited atomic.Bool
	// hurried is closed once the exit is not to wait for a slow reader of the output.
	hurried chan struct{}
	once    sync.Once
}

// Next waits for the next event. By its Exit, the command's pipes have been given all that it wrote.
func (p *Process) Next() (Event, error) {
	event, err := receiveEvent(p.stream)
	if err != nil {
		return Event{}, p.client.lost(err)
	}
	if event.Exit != nil {
		p.exited.Store(true)
		for i, o := range p.piping.outputs {
			if o != nil {
				p.await(o.reach(event.Piped[i]), o.over)
			}
		}
		if in := p.piping.input; in != nil {
			p.await(in.over, nil)
		}
	}
	return event, nil
}

func (p *Process) await(this, orThat <-chan struct{}) {
	select {
	case <-this:
		return
	case <-orThat:
		return
	case <-p.hurried:
	case <-p.client.Done():
	}
	select {
	case <-this:
	case <-orThat:
	case <-time.After(lastSends):
	}
}

// Write types into the process's terminal.
func (p *Process) Write(keys []byte) (int, error) { return p.stream.Write(keys) }

// Signal sends a signal. Those that a terminal sends go to the whole foreground job.
func (p *Process) Signal(ctx context.Context, signal Signal) error {
	// With pipes of its own, the command would still be there to die of it, stuck in a write.
	if signal == Kill || p.exited.Load() && signal != Stop && signal != Continue {
		p.once.Do(func() { close(p.hurried) })
	}
	return p.client.call(ctx, request{Op: opSignal, Process: p.stream.ID(), Signal: signal})
}

// Resize sets the size of the process's terminal.
func (p *Process) Resize(ctx context.Context, size Size) error {
	return p.client.call(ctx, request{Op: opResize, Process: p.stream.ID(), Size: size})
}

// Close releases the process's stream. It does not end the process.
func (p *Process) Close() error { return p.stream.Close() }
