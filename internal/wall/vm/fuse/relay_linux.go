package fuse

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// batchDelay is how long a message that no program waits for may be held back, to be sent together with the next.
	// It is longer than a tick of the kernel's clock, so that the wait sets no timer in the hypervisor.
	batchDelay = 12 * time.Millisecond
	// idleAfter is how long the relay waits for a request in a raw system call, before it lets the Go runtime sleep.
	idleAfter = time.Second
)

// A relay passes messages between the guest's kernel and the host. Every program that uses a file waits for the relay,
// and switching threads is expensive. So one thread does all the work, with raw system calls that Go's scheduler does
// not see.
type relay struct {
	device, port int
	// controls is a pipe that delivers each control message, once the invalidations before it have been applied.
	controls      int
	invalidations *invalidationQueue
	shortcuts     shortcuts

	request []byte
	// in holds an incomplete message from the host, and out holds the messages that are still to be sent to it.
	in, out message
	// urgent is true if a program, or the host, is waiting for something in out.
	urgent bool
	// paused is true while the host has told the relay to forward no requests.
	paused bool
}

// runRelay relays between the FUSE device and the host's port, until one of them fails.
func runRelay(device, port int) error {
	var pipe [2]int
	if err := errors.Join(unix.Pipe(pipe[:]), unix.SetNonblock(device, true), unix.SetNonblock(port, true)); err != nil {
		return err
	}
	r := relay{
		device: device, port: port, controls: pipe[0], invalidations: startInvalidations(device, pipe[1]), shortcuts: newShortcuts(),
		request: make([]byte, maxMessage), in: make(message, 0, 2*maxMessage),
	}
	for {
		if err := r.step(); err != nil {
			return err
		}
	}
}

// step waits for input, handles it, and sends any urgent output.
func (r *relay) step() error {
	const controls, port, device = 0, 1, 2
	polled := [...]unix.PollFd{
		controls: {Fd: int32(r.controls), Events: unix.POLLIN},
		port:     {Fd: int32(r.port), Events: unix.POLLIN},
		device:   {Fd: int32(r.device), Events: unix.POLLIN},
	}
	if r.urgent {
		polled[port].Events |= unix.POLLOUT
	}
	if r.urgent || r.paused {
		polled[device].Fd = -1 // The poll ignores a negative descriptor, so no new request is read.
	}
	wait := idleAfter
	if len(r.out) > 0 && !r.urgent {
		wait = batchDelay
	}
	timeout := unix.NsecToTimespec(int64(wait))
	ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), uintptr(len(polled)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	if ready == 0 && len(r.out) > 0 {
		r.urgent = true
	} else if ready == 0 {
		r.shortcuts.clear()
		// A normal system call lets the whole Go runtime sleep. After an error, the next step waits again.
		_, _ = unix.Poll(polled[:], -1)
	}
	for i, handle := range [...]func() error{r.readControl, r.readReplies, r.readRequests} {
		if polled[i].Revents&^unix.POLLOUT != 0 {
			if err := handle(); err != nil {
				return err
			}
		}
	}
	for r.urgent {
		size, err := rawTransfer(unix.SYS_WRITE, r.port, r.out)
		if size < 0 {
			return err
		}
		r.out = r.out[:copy(r.out, r.out[size:])]
		r.urgent = len(r.out) > 0
	}
	return nil
}

// rawTransfer makes a raw read or write system call. If the call would block, it returns -1 and no error.
func rawTransfer(call uintptr, fd int, p []byte) (int, error) {
	size, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	switch errno {
	case 0:
		return int(size), nil
	case unix.EAGAIN, unix.EINTR, unix.ENOENT:
		// ENOENT means that the kernel has cancelled the request.
		return -1, nil
	}
	return -1, errno
}

// readRequests reads requests from the kernel, and answers them or queues them for the host.
func (r *relay) readRequests() error {
	// After the relay has answered a request itself, the program has often sent its next request already, so the loop
	// reads several.
	const streak, manyWaiting = 8, 16 << 10
	for i := 0; i < streak && !r.urgent && !r.paused; i++ {
		size, err := rawTransfer(unix.SYS_READ, r.device, r.request)
		if size < 0 {
			return err
		}
		reply, forward := r.shortcuts.handleRequest(r.request[:size])
		if reply != nil {
			_, _ = rawTransfer(unix.SYS_WRITE, r.device, reply) // The kernel may have cancelled the request.
		}
		if forward != forwardNever {
			r.out = append(r.out, r.request[:size]...)
			r.urgent = forward == forwardNow || len(r.out) > manyWaiting
		}
	}
	return nil
}

// readReplies passes the host's messages to the kernel. It returns when no partial message is left, or the port has no
// more data.
func (r *relay) readReplies() error {
	for {
		size, err := rawTransfer(unix.SYS_READ, r.port, r.in[len(r.in):cap(r.in)])
		if size == 0 {
			return r.awaitHost()
		}
		if size < 0 {
			return err
		}
		r.in = r.in[:len(r.in)+size]
		rest := r.in
		for len(rest) >= replyHeader {
			length := int(binary.LittleEndian.Uint32(rest))
			if length < replyHeader || length > maxMessage {
				return errors.New("the host sent a message with an invalid length")
			}
			if length > len(rest) {
				break
			}
			r.shortcuts.observeReply(rest[:length])
			// A message without a request id is an invalidation or a control message.
			if binary.LittleEndian.Uint64(rest[8:]) == 0 {
				r.invalidations.add(slices.Clone(rest[:length]))
			} else {
				_, _ = rawTransfer(unix.SYS_WRITE, r.device, rest[:length]) // The kernel may have cancelled the request.
			}
			rest = rest[length:]
		}
		if len(rest) < len(r.in) {
			r.in = r.in[:copy(r.in, rest)]
		}
		if len(r.in) == 0 {
			return nil
		}
	}
}

// awaitHost handles a read of zero bytes. On a socket that is the end of the stream. A machine's serial port also
// reads as empty while the host is not connected, so there the relay waits and tries again.
func (r *relay) awaitHost() error {
	var st unix.Stat_t
	if unix.Fstat(r.port, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return io.EOF
	}
	time.Sleep(5 * time.Millisecond)
	return nil
}

// readControl applies one control message from the host, and acknowledges it.
func (r *relay) readControl() error {
	var control [replyHeader + 8]byte
	if size, err := rawTransfer(unix.SYS_READ, r.controls, control[:]); size < 0 {
		return err
	}
	if code := binary.LittleEndian.Uint32(control[4:]); code != controlPing {
		r.paused = code == controlPause
	}
	r.out.u32(requestHeader, opAck)
	r.out = append(r.out, control[replyHeader:]...)
	r.out.zeros(requestHeader - 16)
	r.urgent = true
	return nil
}

// An invalidationQueue writes invalidations to the kernel from its own goroutine. The queue is unbounded, because an
// invalidation can block in the kernel until a reply that comes after it has been delivered.
type invalidationQueue struct {
	mu      sync.Mutex
	waiting [][]byte
	added   chan struct{}
}

// startInvalidations starts the queue's goroutine. Control messages go through the queue too, and come out on the pipe
// controls.
func startInvalidations(device, controls int) *invalidationQueue {
	queue := &invalidationQueue{added: make(chan struct{}, 1)}
	go func() {
		for range queue.added {
			queue.mu.Lock()
			batch := queue.waiting
			queue.waiting = nil
			queue.mu.Unlock()
			for _, msg := range batch {
				to := device
				if binary.LittleEndian.Uint32(msg[4:]) >= controlPing {
					to = controls
				}
				_, _ = unix.Write(to, msg) // The kernel may have forgotten the node.
			}
		}
	}()
	return queue
}

func (q *invalidationQueue) add(msg []byte) {
	q.mu.Lock()
	q.waiting = append(q.waiting, msg)
	q.mu.Unlock()
	select {
	case q.added <- struct{}{}:
	default:
	}
}
