package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sandbox/cgroup"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

const (
	// maxLastWords bounds what is kept of a guest's own error output.
	maxLastWords = 512
	// lastWordsPatience is how long a guest has to end once its link has.
	lastWordsPatience = 2 * time.Second
)

// files is a way to give a container the guest and the sandbox's files: a stage or a volume.
type files interface {
	// configure adds the mounts, the program and its role.
	configure(c *dockerapi.Container)
	// fill is called when the container has been made, and has not started.
	fill(ctx context.Context, client *dockerapi.Client, container string) error
	// judge checks what the guest has found, and returns the ids that commands get.
	judge(r report) (protocol.User, error)
	// adapt returns the mounts in the guest's terms.
	adapt(mounts []layout.Mount) []layout.Mount
}

// An enclosure has its parts in the order in which a start makes them.
type enclosure struct {
	client *dockerapi.Client
	limits spec.Limits
	image  engineImage
	claim  *claim
	files  files
	stream *stream
	words  lastWords
	user   protocol.User
}

// asked returns the limits of the whole container.
func (e *enclosure) asked() spec.Limits {
	limits := e.limits
	if limits.PIDs > 0 {
		limits.PIDs += guestThreads
	}
	return cgroup.Rounded(limits)
}

func (e *enclosure) Link() protocol.Conn { return protocol.Conn{Stream: e.stream} }

func (e *enclosure) Adapt(setup protocol.Setup) (protocol.Setup, error) {
	setup.Mounts = e.files.adapt(setup.Mounts)
	setup.Root = &layout.Root{Dir: "/", Env: e.image.Config.Env}
	if e.user != (protocol.User{}) {
		setup.User = &e.user
	}
	return setup, nil
}

func (e *enclosure) Explain(err error) error {
	switch {
	case errors.Is(err, protocol.ErrPowerless), errors.Is(err, protocol.ErrUnsupported):
		return msg.WithHint(fmt.Errorf("%w: in %s's container, %w", wall.ErrUnavailable, e.client.Name(), err), "see what docs/reference/docker.md asks of an engine")
	case errors.Is(err, protocol.ErrLost):
		if line, _, _ := strings.Cut(e.lastWords(), "\n"); line != "" && !strings.HasPrefix(line, "{") {
			err = fmt.Errorf("%w; the guest said: %s", err, msg.Escape(line))
		}
		if e.limits.Memory > 0 {
			return msg.WithHint(err, "if nobody stopped the container, raise --memory; files in /tmp count too")
		}
		return msg.WithHint(err, "if nobody stopped the container or its engine, look for a lack of memory in the kernel's log")
	}
	return err
}

// Hits is the guest's last line. It is only ever shown.
func (e *enclosure) Hits() (hits cgroup.Hits) {
	_ = json.Unmarshal(e.words.bytes(), &hits) // a guest that was killed says nothing
	return hits
}

// lastWords ends the link, and returns the guest's error output.
func (e *enclosure) lastWords() string {
	e.stream.Close()
	_ = e.stream.SetReadDeadline(time.Now().Add(lastWordsPatience))
	_, _ = io.Copy(io.Discard, e.stream) // it may have ended already
	return string(e.words.bytes())
}

func (e *enclosure) Destroy(wait bool) error {
	defer e.client.Close()
	if e.stream != nil {
		if e.limits != (spec.Limits{}) {
			e.lastWords()
		}
		e.stream.Attachment.Close()
	}
	if e.claim == nil {
		return nil
	}
	return e.claim.release(wait)
}

// A stream is the link's. Closing it ends the guest's input alone, so that its last words can be read.
type stream struct {
	*dockerapi.Attachment
	reading sync.Mutex
}

func (s *stream) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	return s.Attachment.Read(p)
}

func (s *stream) Close() error { return s.CloseWrite() }

type lastWords struct {
	mu   sync.Mutex
	kept []byte
}

func (w *lastWords) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.kept = append(w.kept, p[:min(len(p), maxLastWords-len(w.kept))]...)
	return len(p), nil
}

func (w *lastWords) bytes() []byte {
	w.mu.Lock()
	defer w.mu.Unlock()
	return bytes.Clone(w.kept)
}
