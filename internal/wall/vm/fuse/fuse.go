// Package fuse serves a virtual machine the host's files that must be live: the sandbox's home, the shares, and git's
// objects. It does not serve the workspace, of which the machine has its own copy.
//
// The guest's kernel speaks FUSE, a relay process in the machine passes the messages over one stream, and a [Server]
// answers them on the host. Start at [New] for the host's side, and at [Mount] for the machine's. In this package, a
// "share" is any directory or file that is served.
//
// Root in the guest is hostile, and can write to the stream directly. So the server itself keeps a read-only share
// read-only, and hides the workspace and paddock's own directories where a share contains them:
//
//   - A request names a node, never a path. For each request, the node's path is walked again from the root of its
//     share without following symlinks, and the covers are checked on that path (guard.go, locate.go).
//   - Requests are answered one at a time, so the guest cannot race against itself.
//   - The guest gets no descriptors or file handles. The only state is the table of nodes (node.go), which can be
//     saved (state.go).
//
// The guest's kernel caches names, attributes and content for a long time, and the server invalidates what the host
// changes (changes.go). Writes are never cached. The relay answers a few requests itself to save round trips
// (shortcuts_linux.go).
package fuse

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Dir is where [Mount] puts the shares. Each share appears under its number.
const Dir = "/files"

// These limits bound the resources that a guest can make the host use.
const (
	// maxTransfer is the size of the largest read or write.
	maxTransfer = 256 << 10
	maxMessage  = maxTransfer + 4096
	// maxNames limits the number of nodes, and also the number of their names.
	maxNames = 500_000
	// maxLinks is how many names of one node are remembered. The newest are kept.
	maxLinks = 256
	// maxAbsent limits the names that the guest has cached as missing.
	maxAbsent = 100_000
	// maxOpen limits the descriptors of files that have a name, and separately those of unlinked files.
	maxOpen = 512
	// maxListed limits the total number of names in the directories that are being read.
	maxListed  = 1 << 20
	maxWatches = 1 << 16
	maxPath    = 4095
	maxName    = 255
)

// These say how long the guest may cache an answer, depending on whether the server watches the directory for the
// host's changes.
const (
	watchedTTL   = 24 * time.Hour
	unwatchedTTL = time.Second
)

var errClosed = errors.New("the file server has ended")

// Options configure a [Server].
type Options struct {
	// Notify, if it is set, shows a message to the user.
	Notify func(string)
}

// A Server serves one guest.
type Server struct {
	options Options
	done    chan struct{}
	// acks holds the id of the last control message that the relay has acknowledged.
	acks chan uint64
	// controlSlot is a semaphore that lets one caller at a time wait for the relay.
	controlSlot chan struct{}

	// out is the output that is being sent. Only Serve's goroutine uses it.
	out message

	// mu protects the fields below.
	mu sync.Mutex
	nodeTable
	stream *stream
	shares []*share
	// watcher is nil if the host cannot watch directories.
	watcher *watcher
	// openFiles and unlinkedFiles list the nodes that have a cached descriptor, the least recently used first.
	openFiles, unlinkedFiles list.List
	// listings caches the directories that the guest is reading, and listed is their total number of names.
	listings map[*node][]listEntry
	listed   int
	// requestFDs were opened for the current request, and retiredFDs were evicted from the cache during it. Both are
	// closed when the request ends.
	requestFDs, retiredFDs []int
	// downgradeAt is when the writable descriptors will be reopened read-only. It is zero if there are none.
	downgradeAt   time.Time
	invalidations invalidations
	// guestChanges holds the entries that the guest has changed since the watcher was last read.
	guestChanges map[dirEntry]bool
	// controls holds the control messages for the relay that are not yet sent, and lastControlID is the newest one's id.
	controls      message
	lastControlID uint64
	// started is set once the guest's kernel has sent FUSE_INIT.
	started bool
	// paused is set while the relay is paused, or is being asked to pause.
	paused bool
	closed bool
	// warned is set once the user has been told that there are too many directories to watch.
	warned bool
}

// New returns a server with no shares.
func New(options Options) *Server {
	return &Server{
		options: options, nodeTable: newNodeTable(), watcher: newWatcher(), guestChanges: map[dirEntry]bool{}, listings: map[*node][]listEntry{},
		done: make(chan struct{}), acks: make(chan uint64, 1), controlSlot: make(chan struct{}, 1),
	}
}

// Sync waits until the host and the guest each see all the changes that the other has made so far.
func (s *Server) Sync(ctx context.Context) error { return s.controlRoundTrip(ctx, controlPing) }

// Close stops the server. After it returns, the guest cannot touch any file.
func (s *Server) Close() error {
	defer s.lock()()
	if s.closed {
		return nil
	}
	close(s.done)
	s.wake()
	s.closed = true
	for _, n := range s.nodes {
		s.closeFile(n)
	}
	for _, sh := range s.shares {
		unix.Close(sh.fd)
	}
	if s.watcher != nil {
		go s.watcher.close() // The kernel takes about 10 ms to close it.
	}
	return nil
}

// lock locks mu. The returned function closes the request's descriptors and unlocks mu.
func (s *Server) lock() (unlock func()) {
	s.mu.Lock()
	return func() {
		s.requestFDs = append(s.requestFDs, s.retiredFDs...)
		s.retiredFDs = s.retiredFDs[:0]
		s.closeRequestFDs(0)
		s.mu.Unlock()
	}
}

// closeRequestFDs closes the request's descriptors, except for the first keep of them.
func (s *Server) closeRequestFDs(keep int) {
	for _, fd := range s.requestFDs[keep:] {
		unix.Close(fd)
	}
	s.requestFDs = s.requestFDs[:keep]
}
