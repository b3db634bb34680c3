package qemu

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/wall/vm"
)

const (
	// stallPatience is how long a machine's state may stand still on its way out or in.
	stallPatience = time.Minute
	pollInterval  = 2 * time.Millisecond
	copyBuffer    = 256 << 10
)

type machine struct {
	*monitor
	process *os.Process
	done    chan struct{}
}

// start keeps a thread for as long as QEMU lives. What confines the thread confines QEMU, and the thread's end is QEMU's.
func (m *machine) start(q *hypervisor, in *invocation, c vm.Config) error {
	open, err := host.Descriptors()
	if err != nil {
		return err
	}
	for _, fd := range open {
		in.highest = max(in.highest, fd)
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so no other goroutine runs here
		defer close(m.done)
		var err error
		m.process, err = q.spawn(in, c)
		if started <- err; err == nil {
			_, _ = m.process.Wait()
			m.socket.Close()
		}
	}()
	return <-started
}

// attributes gives QEMU nothing of the user's. Its input is the console's socket, which it never reads.
func (in *invocation) attributes() *os.ProcAttr {
	files := append([]*os.File{in.stderr, in.stderr, in.stderr}, in.files...)
	// A nil closes what the user's shell may have left open in paddock.
	files = append(files, make([]*os.File, max(in.highest+1-len(files), 0))...)
	return &os.ProcAttr{Dir: "/", Env: []string{}, Files: files}
}

func (m *machine) Done() <-chan struct{} { return m.done }

func (m *machine) Kill() {
	_ = m.process.Kill() // it may have ended
	<-m.done
}

func (m *machine) Pause() error  { return m.do("stop", arguments{}) }
func (m *machine) Resume() error { return m.do("cont", arguments{}) }

func (m *machine) Balloon(size int64) error { return m.do("balloon", arguments{Value: size}) }

func (m *machine) Save(to io.Writer) error {
	if err := m.do("migrate-set-parameters", arguments{Bandwidth: 1 << 40}); err != nil {
		return err
	}
	return m.migrate("migrate", func(stream io.ReadWriter) error {
		_, err := io.CopyBuffer(to, stream, make([]byte, copyBuffer))
		return err
	})
}

func (m *machine) restore(from io.Reader) error {
	return m.migrate("migrate-incoming", func(stream io.ReadWriter) error {
		_, err := io.CopyBuffer(stream, from, make([]byte, copyBuffer))
		return err
	})
}

// migrate has QEMU send or take its state over a socket, whose other end move serves.
func (m *machine) migrate(verb string, move func(io.ReadWriter) error) error {
	ours, theirs, err := host.SocketPair()
	if err != nil {
		return err
	}
	_, err = m.ask(command{"getfd", arguments{Name: "state"}}, theirs)
	theirs.Close()
	if err == nil {
		err = m.do(verb, arguments{URI: "fd:state"})
	}
	if err != nil {
		ours.Close()
		return err
	}
	moveErr := move(impatient{ours})
	ours.Close()
	// Even after a failure, the machine can go on only once QEMU has given up.
	return cmp.Or(moveErr, m.awaitMigration())
}

func (m *machine) awaitMigration() error {
	for began := time.Now(); time.Since(began) < stallPatience; time.Sleep(pollInterval) {
		r, err := m.ask(command{Execute: "query-migrate"}, nil)
		switch {
		case err != nil || r.Status == "completed":
			return err
		case r.Status == "failed":
			return refusal(cmp.Or(r.Why, r.Status))
		}
	}
	return errors.New("QEMU does not finish moving the machine's state")
}

// impatient fails a read or a write that stalls.
type impatient struct{ conn net.Conn }

func (i impatient) Read(p []byte) (int, error) {
	_ = i.conn.SetDeadline(time.Now().Add(stallPatience))
	return i.conn.Read(p)
}

func (i impatient) Write(p []byte) (int, error) {
	_ = i.conn.SetDeadline(time.Now().Add(stallPatience))
	return i.conn.Write(p)
}
