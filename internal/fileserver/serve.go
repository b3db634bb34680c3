package fileserver

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

// Serve answers the guest until the stream or the server ends, and then closes both.
func (s *Server) Serve(conn io.ReadWriteCloser) error {
	defer s.Close()
	s.mu.Lock()
	s.conn = conn
	closed := s.closed
	s.mu.Unlock()
	if closed {
		return conn.Close()
	}
	go s.sendNotices()
	if s.watcher != nil {
		go s.watch()
	}
	for in := bufio.NewReaderSize(conn, 2*maxMessage); ; {
		request, err := next(in)
		if err == nil {
			err = s.send(request)
		}
		if errors.Is(err, io.EOF) || err != nil && s.isClosed() {
			return nil
		} else if err != nil {
			return fmt.Errorf("serving files: %w", err)
		}
	}
}

func (s *Server) isClosed() bool {
	defer s.lock()()
	return s.closed
}

// next returns one message, which starts with its length. It is valid until the next call.
func next(in *bufio.Reader) ([]byte, error) {
	start, err := in.Peek(4)
	if err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(start)
	if size < requestHeader || size > maxMessage {
		return nil, fmt.Errorf("a message of %d bytes", size)
	}
	whole, err := in.Peek(int(size))
	if err == nil {
		_, err = in.Discard(len(whole))
	}
	return whole, err
}

// send answers a request, if there is one, and passes on what else is due.
func (s *Server) send(request []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if err := s.compose(request); err != nil || len(s.out) == 0 {
		return err
	}
	_, err := s.conn.Write(s.out)
	return err
}

func (s *Server) compose(request []byte) error {
	defer s.lock()()
	if s.out = s.out[:0]; s.closed {
		return errClosed
	}
	if request != nil {
		s.answer(request)
	}
	s.out, s.controls = append(s.out, s.controls...), s.controls[:0]
	s.flushNotices(&s.out)
	return nil
}

func (s *Server) flushNotices(to *message) {
	// A notice can wait in the guest for a request's answer, which a held relay would not ask for.
	if s.started && !s.held {
		s.notices.flush(to)
	}
}

func (s *Server) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Server) sendNotices() {
	for s.send(nil) == nil {
		select {
		case <-s.wake:
		case <-s.done:
		}
	}
}

func (s *Server) control(code int32) {
	s.asked++
	start := s.controls.begin(0)
	s.controls.u64(s.asked)
	s.controls.end(start, code)
	s.nudge()
}

// ask sends the relay a control message, and waits until it has got that far.
func (s *Server) ask(ctx context.Context, code int32) error {
	select {
	case s.asking <- struct{}{}:
		defer func() { <-s.asking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	unlock := s.lock()
	started := s.started
	if started && !s.closed {
		s.readChanges()
		s.flushNotices(&s.controls)
		s.held = s.held || code == controlHold
		s.control(code)
	}
	want := s.asked
	unlock()
	for started {
		select {
		case got := <-s.acks:
			if got >= want {
				return nil
			}
		case <-s.done:
			return errClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil // the guest has nothing in its caches yet
}

func (s *Server) answer(request []byte) {
	f := &fields{rest: request[4:]}
	op, unique, id := f.u32(), f.u64(), f.u64()
	f.take(16) // who asks: all in the guest are the user
	switch op {
	case opAck:
		select {
		case <-s.acks:
		default:
		}
		s.acks <- unique
	case opForget:
		s.forget(id, f.u64())
	case opBatchForget:
		for f.take(8); len(f.rest) > 0; {
			s.forget(f.u64(), f.u64())
		}
	default:
		start := s.out.begin(unique)
		if err := s.perform(op, s.nodes[id], f); err != nil {
			s.out = s.out[:start+replyHeader]
			s.out.end(start, -linuxErrno(err))
		} else {
			s.out.end(start, 0)
		}
		if unique == 0 { // the relay has answered it already
			s.out = s.out[:start]
		}
		s.tidy()
	}
}

// perform does a request, and appends the body of its reply.
func (s *Server) perform(op uint32, n *node, f *fields) error {
	var do func(*node, *fields) error
	switch op {
	case opInit:
		return s.start(f)
	case opRelease:
		return nil
	case opLookup:
		do = s.lookup
	case opGetattr:
		do = s.getattr
	case opSetattr:
		do = s.setattr
	case opAccess:
		do = s.access
	case opReadlink:
		do = s.readlink
	case opStatfs:
		do = s.statfs
	case opReaddirplus:
		do = s.list
	case opRead:
		do = s.read
	case opWrite:
		do = s.write
	case opFsync, opFsyncdir:
		do = s.fsync
	case opFallocate:
		do = s.fallocate
	case opCreate:
		do = s.create
	case opMknod:
		do = s.mknod
	case opMkdir:
		do = s.mkdir
	case opSymlink:
		do = s.symlink
	case opLink:
		do = s.link
	case opUnlink:
		do = func(dir *node, f *fields) error { return s.remove(dir, f.text(), 0) }
	case opRmdir:
		do = func(dir *node, f *fields) error { return s.remove(dir, f.text(), unix.AT_REMOVEDIR) }
	case opRename:
		do = func(dir *node, f *fields) error { return s.rename(dir, s.nodes[f.u64()], 0, f) }
	case opRename2:
		do = func(dir *node, f *fields) error { return s.rename(dir, s.nodes[f.u64()], uint32(f.u64()), f) }
	default:
		// The kernel does not ask again. So open, close and locks stay in the guest, and there are no extended attributes.
		return unix.ENOSYS
	}
	if n == nil || !s.started {
		return unix.ESTALE
	}
	return do(n, f)
}

func (s *Server) start(f *fields) error {
	const (
		asyncRead, bigWrites, checkContent, readdirPlus = 1 << 0, 1 << 5, 1 << 12, 1 << 13
		parallelLookups, dropsSetuid, maxPages          = 1 << 18, 1 << 19, 1 << 22
		cacheLinks, dropsSetuidToo                      = 1 << 23, 1 << 28

		wanted = asyncRead | bigWrites | checkContent | readdirPlus | parallelLookups | dropsSetuid | maxPages | cacheLinks | dropsSetuidToo

		background, congested = 64, 48
	)
	major, minor, readahead, offered := f.u32(), f.u32(), f.u32(), f.u32()
	if major != versionMajor || minor < versionMinor {
		return unix.ENOTSUP
	}
	s.started = true
	s.out.u32(versionMajor, versionMinor, readahead, offered&wanted, background|congested<<16, maxTransfer, 1, maxTransfer/4096)
	s.out.zeros(32)
	return nil
}
