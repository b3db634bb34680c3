// Package fuse shows a virtual machine the files that must be live: its home, the shares and git's objects.
// The guest's kernel speaks FUSE, a relay passes that over one stream, and a [Server] answers on the host. Start at [New] and [Mount].
//
// The guest's root is hostile and can write the stream itself, so this package keeps a read-only share read-only,
// and hides the workspace and paddock's own directories in a share that holds them:
//
//   - A request names a node, never a path. A node's path is walked anew from the root of its share for each
//     request, with no link followed, and the covers are judged on that path (guard.go, find.go).
//   - Requests are answered one at a time, so the guest cannot race itself.
//   - The guest is given no descriptor and no handle. The only state is the table of nodes (node.go), which can be saved.
//
// The guest's kernel caches names, attributes and content for as long as it likes, and is told
// what the host changes (changes.go). Writes are never cached. The relay saves a few round trips (shortcuts_linux.go).
package fuse

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is where [Mount] puts the shares, each under its number.
const Dir = "/files"

// Limits on what a guest can make the host hold.
const (
	maxTransfer = 256 << 10 // bytes in one read or write
	maxMessage  = maxTransfer + 4096
	maxNames    = 500_000 // nodes, and names of nodes
	maxLinks    = 256     // names of one node, the newest
	maxAbsent   = 100_000 // names that the guest remembers as missing
	maxOpen     = 512     // descriptors of files with a name, and as many of removed ones
	maxListed   = 1 << 20 // names in the directories that are being read
	maxWatches  = 1 << 16
	maxPath     = 4095
	maxName     = 255
)

// How long the guest may trust an answer, where the host's changes are watched and where they are not.
const (
	watchedFor   = 24 * time.Hour
	unwatchedFor = time.Second
)

var errClosed = errors.New("the file server has ended")

// Options are for [New].
type Options struct {
	// Notify, if set, shows the user a line.
	Notify func(string)
}

// A Server serves one guest.
type Server struct {
	options Options
	done    chan struct{}
	// acks holds the number of the relay's latest answer to a control message.
	acks chan uint64
	// asking lets one caller at a time wait for the relay.
	asking chan struct{}

	// out is what is being sent, and belongs to Serve.
	out message

	mu sync.Mutex
	table
	stream  *stream
	shares  []*share
	watcher *watcher // nil if there is none
	// kept and removed list the nodes that have a descriptor, the longest unused first.
	kept, removed list.List
	listings      map[*node][]entry
	listed        int
	// borrowed and retired descriptors are closed at the end of the current request.
	borrowed, retired []int
	// parkAt is when the files that are open for writing are due to be parked, if there are any.
	parkAt  time.Time
	notices notices
	// own holds the names that the guest has changed since the watcher was last read.
	own      map[name]bool
	controls message
	asked    uint64
	// started: the guest's kernel has spoken. held: the relay is held, or is being asked to be.
	started, held, closed, warned bool
}

// New returns a server with no shares.
func New(options Options) *Server {
	return &Server{
		options: options, table: newTable(), watcher: newWatcher(), own: map[name]bool{}, listings: map[*node][]entry{},
		done: make(chan struct{}), acks: make(chan uint64, 1), asking: make(chan struct{}, 1),
	}
}

// Sync returns when each side knows all that the other has changed so far.
func (s *Server) Sync(ctx context.Context) error { return s.ask(ctx, controlPing) }

// Close ends the service. The guest touches no file afterwards.
func (s *Server) Close() error {
	defer s.lock()()
	if s.closed {
		return nil
	}
	close(s.done)
	s.nudge()
	s.closed = true
	for _, n := range s.nodes {
		s.closeFile(n)
	}
	for _, sh := range s.shares {
		unix.Close(sh.fd)
	}
	if s.watcher != nil {
		go s.watcher.close() // it takes the kernel some 10 ms
	}
	return nil
}

// lock takes mu. Its result gives that back, along with the borrowed descriptors.
func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return func() {
		s.borrowed, s.retired = append(s.borrowed, s.retired...), s.retired[:0]
		s.giveBack(0)
		s.mu.Unlock()
	}
}

// giveBack closes the descriptors that were borrowed after the first few.
func (s *Server) giveBack(few int) {
	for _, fd := range s.borrowed[few:] {
		unix.Close(fd)
	}
	s.borrowed = s.borrowed[:few]
}
