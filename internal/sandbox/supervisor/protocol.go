// Package supervisor keeps a sandbox running, in one detached process for each, and is that process's client.
// Start with Opener, which is the way into any sandbox.
//
// A supervisor holds its sandbox's lock for as long as it lives, so the kernel says whether one is there.
// It listens on a socket in the sandbox's state directory, which only its user can enter and no sandbox
// can see. Whoever takes the lock starts it, and the first request starts the sandbox.
//
// A sandbox stops when its last user leaves, unless `up` has pinned it. A user is a request that is being
// served, or an agent that has been left running.
package supervisor

import (
	"encoding/gob"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// protocolVersion changes whenever two builds could misread each other. It is the first byte that each side sends.
// Nothing else about a supervisor can change: the lock, the record's Observed, and that SIGTERM stops it.
const protocolVersion = 3

type operation string

const (
	opUp       operation = "up"
	opExec     operation = "exec"
	opAttach   operation = "attach"
	opPause    operation = "pause"
	opResume   operation = "resume"
	opReload   operation = "reload"
	opSync     operation = "sync"
	opStatus   operation = "status"
	opWatch    operation = "watch"
	opLease    operation = "lease"
	opAnswer   operation = "answer"
	opSnapshot operation = "snapshot"
	opWake     operation = "wake"
	// opStop is for a sandbox whose record is damaged. Any other is stopped by a signal.
	opStop operation = "stop"
	// These concern a session, and come on connections of their own, so that they never wait behind keys.
	opSignal operation = "signal"
	opResize operation = "resize"
)

// Use is what a user brings to a sandbox, whether that starts it or joins it.
type Use struct {
	Host host.Host
	// Here is where the user is, and Dir where in the workspace a command starts.
	Here, Dir string
	Profile   string
	Flags     []store.Flag
	// OpenConfirmed says that the user has just agreed to an open network.
	OpenConfirmed bool
	// Given is a program's, and Approves says that it answers questions. MayStart says that the user has been through Visit.prepare.
	Given              config.Given
	Approves, MayStart bool

	// Agent names the agent to run with Args. Otherwise Args is the command, or with Shell the shell's arguments.
	Agent       string
	Shell, Safe bool
	Args        []string
	// An agent gets a checkpoint at once, and a summary, unless NoCheckpoint is set. Anything else does only with Checkpoint.
	Checkpoint, NoCheckpoint bool
}

type request struct {
	Op  operation
	Use Use
	// Stdio and Terminal describe the command's streams. Its pipes come first among the files, and then the leftovers.
	Stdio    [3]protocol.Stream
	Terminal *protocol.Terminal

	Session int
	Signal  protocol.Signal
	Size    protocol.Size
	// Detailed asks for the parts of a Status that take a look inside.
	Detailed bool
	// Paths limit a sync, and are from the workspace's top.
	Paths []string

	Question uint64
	Answer   Answer
}

// A message goes from the supervisor to a client. The one that is Done is the last.
type message struct {
	// Notes are escaped lines for the user.
	Notes []string
	// Session, if set, says that the command runs, and that keys can be sent.
	Session    int
	Detachable bool

	Output  []byte
	Modes   *protocol.Modes
	Stopped bool
	// Questions are all that are open, for a watcher.
	Questions []Question
	// Asking says that Questions counts, and Began that the sandbox was started for it.
	Asking, Began bool
	// Order, if set, makes this the result of that order.
	Order uint64

	Done    bool
	Exit    int
	Failure *failure
	Status  *Status
	// Last says that the supervisor ends with this request.
	Last bool
}

// keys is all that a client sends after its request.
type keys []byte

// conn is one request's connection, from either side. Both sides are the user's own.
type conn struct {
	socket *net.UnixConn
	in     *gob.Decoder

	mu  sync.Mutex
	out *gob.Encoder
}

func newConn(socket *net.UnixConn) *conn {
	return &conn{socket: socket, in: gob.NewDecoder(socket), out: gob.NewEncoder(socket)}
}

func send[T request | message | keys | order | Wrap](c *conn, value T) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.out.Encode(value)
}

func receive[T request | message | keys | order | Wrap](c *conn) (value T, err error) {
	err = c.in.Decode(&value)
	return value, err
}

// gone returns a channel that is closed when a client with nothing more to say hangs up.
func (c *conn) gone() <-chan struct{} {
	gone := make(chan struct{})
	go func() {
		_, _ = receive[keys](c)
		close(gone)
	}()
	return gone
}

// greet is the client's opening. It returns the supervisor's version of the protocol.
func (c *conn) greet(req request, files []*os.File) (byte, error) {
	// A supervisor that refuses the version may close before all this is written.
	if _, err := c.socket.Write([]byte{protocolVersion, byte(len(files))}); err == nil && protocol.SendFiles(c.socket, files) == nil {
		_ = send(c, req)
	}
	var version [1]byte
	_, err := io.ReadFull(c.socket, version[:])
	return version[0], err
}

// greetPatience is how long a client has to say what it wants.
const greetPatience = time.Minute

// welcome is the supervisor's opening.
func (c *conn) welcome() (req request, files []*os.File, err error) {
	if _, err := c.socket.Write([]byte{protocolVersion}); err != nil {
		return req, nil, err
	}
	_ = c.socket.SetReadDeadline(time.Now().Add(greetPatience))
	defer func() { _ = c.socket.SetReadDeadline(time.Time{}) }()
	var opening [2]byte
	if _, err := io.ReadFull(c.socket, opening[:]); err != nil {
		return req, nil, err
	} else if opening[0] != protocolVersion {
		return req, nil, fmt.Errorf("a client speaks version %d", opening[0])
	}
	if files, err = protocol.ReceiveFiles(c.socket, int(opening[1])); err != nil {
		return req, nil, err
	}
	if req, err = receive[request](c); err != nil {
		protocol.CloseFiles(files)
	}
	return req, files, err
}
