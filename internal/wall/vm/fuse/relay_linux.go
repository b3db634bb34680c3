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
	// lingerFor is how long a message that nobody waits for may wait for another to go with.
	// It is over a tick of the clock, so that waiting sets no timer in the hypervisor.
	lingerFor = 12 * time.Millisecond
	// idleAfter is when the relay stops being ready for the next request.
	idleAfter = time.Second
)

// A relay passes messages between the kernel and the host. Every program that uses a file waits for it, and
// each switch of threads is dear. So one thread does all, with calls that Go's scheduler does not see.
type relay struct {
	device, port int
	// controls brings back each control message, once the notices before it are done.
	controls  int
	notices   *noticeQueue
	shortcuts shortcuts

	request []byte
	// in is the start of what the host is sending, and out is still to go there.
	in, out message
	// urgent says that someone waits for what is in out.
	urgent, held bool
}

func runRelay(device, port int) error {
	var pipe [2]int
	if err := errors.Join(unix.Pipe(pipe[:]), unix.SetNonblock(device, true), unix.SetNonblock(port, true)); err != nil {
		return err
	}
	r := relay{
		device: device, port: port, controls: pipe[0], notices: startNotices(device, pipe[1]), shortcuts: newShortcuts(),
		request: make([]byte, maxMessage), in: make(message, 0, 2*maxMessage),
	}
	for {
		if err := r.turn(); err != nil {
			return err
		}
	}
}

// turn waits for something to do, and does it.
func (r *relay) turn() error {
	polled := [...]unix.PollFd{{Fd: int32(r.controls), Events: unix.POLLIN}, {Fd: int32(r.port), Events: unix.POLLIN}, {Fd: int32(r.device), Events: unix.POLLIN}}
	if r.urgent {
		polled[1].Events |= unix.POLLOUT
	}
	if r.urgent || r.held {
		polled[2].Fd = -1
	}
	patience := idleAfter
	if len(r.out) > 0 && !r.urgent {
		patience = lingerFor
	}
	timeout := unix.NsecToTimespec(int64(patience))
	ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&polled)), uintptr(len(polled)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	if ready == 0 && len(r.out) > 0 {
		r.urgent = true
	} else if ready == 0 {
		r.shortcuts.clear()
		_, _ = unix.Poll(polled[:], -1) // lets all of Go sleep; after an error the next turn waits
	}
	for i, take := range [...]func() error{r.takeControl, r.takeReplies, r.takeRequests} {
		if polled[i].Revents&^unix.POLLOUT != 0 {
			if err := take(); err != nil {
				return err
			}
		}
	}
	for r.urgent {
		size, err := transfer(unix.SYS_WRITE, r.port, r.out)
		if size < 0 {
			return err
		}
		r.out = r.out[:copy(r.out, r.out[size:])]
		r.urgent = len(r.out) > 0
	}
	return nil
}

// transfer reads or writes. It returns -1 and no error if that would have to wait.
func transfer(call uintptr, fd int, p []byte) (int, error) {
	size, _, errno := unix.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)))
	switch errno {
	case 0:
		return int(size), nil
	case unix.EAGAIN, unix.EINTR, unix.ENOENT: // the last is for a request that has been withdrawn
		return -1, nil
	}
	return -1, errno
}

func (r *relay) takeRequests() error {
	// After an answer from here, the program has often asked again by the time the relay runs.
	const streak, manyWaiting = 8, 16 << 10
	for i := 0; i < streak && !r.urgent && !r.held; i++ {
		size, err := transfer(unix.SYS_READ, r.device, r.request)
		if size < 0 {
			return err
		}
		reply, pass := r.shortcuts.request(r.request[:size])
		if reply != nil {
			_, _ = transfer(unix.SYS_WRITE, r.device, reply) // the kernel may have given up on it
		}
		if pass != never {
			r.out = append(r.out, r.request[:size]...)
			r.urgent = pass == now || len(r.out) > manyWaiting
		}
	}
	return nil
}

// takeReplies reads until it has no part of a message left, or nothing more is there.
func (r *relay) takeReplies() error {
	for {
		size, err := transfer(unix.SYS_READ, r.port, r.in[len(r.in):cap(r.in)])
		if size == 0 {
			return r.awaitHost()
		} else if size < 0 {
			return err
		}
		r.in = r.in[:len(r.in)+size]
		rest := r.in
		for len(rest) >= replyHeader {
			length := int(binary.LittleEndian.Uint32(rest))
			if length < replyHeader || length > maxMessage {
				return errors.New("the stream is out of step")
			} else if length > len(rest) {
				break
			}
			if r.shortcuts.reply(rest[:length]); binary.LittleEndian.Uint64(rest[8:]) == 0 {
				r.notices.add(slices.Clone(rest[:length]))
			} else {
				_, _ = transfer(unix.SYS_WRITE, r.device, rest[:length]) // the kernel may have given up on it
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

// awaitHost tells the end of a stream from a machine's port, which reads as empty while the host is not connected.
func (r *relay) awaitHost() error {
	var st unix.Stat_t
	if unix.Fstat(r.port, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFCHR {
		return io.EOF
	}
	time.Sleep(5 * time.Millisecond)
	return nil
}

func (r *relay) takeControl() error {
	var control [replyHeader + 8]byte
	if size, err := transfer(unix.SYS_READ, r.controls, control[:]); size < 0 {
		return err
	}
	if code := binary.LittleEndian.Uint32(control[4:]); code != controlPing {
		r.held = code == controlHold
	}
	r.out.u32(requestHeader, opAck)
	r.out = append(r.out, control[replyHeader:]...)
	r.out.zeros(requestHeader - 16)
	r.urgent = true
	return nil
}

// A noticeQueue has a thread of its own and no end, because a notice can wait in the kernel for a reply that comes after it.
type noticeQueue struct {
	mu      sync.Mutex
	waiting [][]byte
	added   chan struct{}
}

func startNotices(device, controls int) *noticeQueue {
	q := &noticeQueue{added: make(chan struct{}, 1)}
	go func() {
		for range q.added {
			q.mu.Lock()
			batch := q.waiting
			q.waiting = nil
			q.mu.Unlock()
			for _, notice := range batch {
				to := device
				if binary.LittleEndian.Uint32(notice[4:]) >= controlPing {
					to = controls
				}
				_, _ = unix.Write(to, notice) // the kernel may have forgotten the node
			}
		}
	}()
	return q
}

func (q *noticeQueue) add(notice []byte) {
	q.mu.Lock()
	q.waiting = append(q.waiting, notice)
	q.mu.Unlock()
	select {
	case q.added <- struct{}{}:
	default:
	}
}
