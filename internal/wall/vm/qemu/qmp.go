package qemu

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxLine is the size limit for one message.
	maxLine = 64 << 10
	// maxEvents is how many events may come before an answer.
	maxEvents = 1 << 16
	// answerTimeout is long because pausing a machine waits for its disk.
	answerTimeout = 2 * time.Minute
)

var errEnded = errors.New("QEMU has ended")

// A monitor is a QMP client.
type monitor struct {
	mu     sync.Mutex
	socket *net.UnixConn
	lines  *bufio.Reader
}

type command struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments,omitzero"`
}

// arguments is the union of the arguments of all the QMP commands that this package uses.
type arguments struct {
	Name      string `json:"fdname,omitempty"`
	URI       string `json:"uri,omitempty"`
	Value     int64  `json:"value,omitempty"`
	Bandwidth int64  `json:"max-bandwidth,omitempty"`
}

type result struct {
	Status    string `json:"status"`
	ErrorDesc string `json:"error-desc"`
}

func newMonitor(socket *net.UnixConn) *monitor {
	return &monitor{socket: socket, lines: bufio.NewReaderSize(socket, maxLine)}
}

// negotiate completes QMP's handshake, after which QEMU accepts commands.
func (m *monitor) negotiate() error { return m.run("qmp_capabilities", arguments{}) }

// run runs a command whose result is not needed.
func (m *monitor) run(name string, args arguments) error {
	_, err := m.execute(command{name, args}, nil)
	return err
}

// execute runs a command and returns its result. If file is not nil, its descriptor is sent with the command.
func (m *monitor) execute(c command, file *os.File) (result, error) {
	line, err := json.Marshal(c)
	if err != nil {
		return result{}, err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = m.socket.SetDeadline(time.Now().Add(answerTimeout))
	if _, _, err := m.socket.WriteMsgUnix(line, rights, nil); err != nil {
		return result{}, errEnded
	}
	r, err := readAnswer(m.lines)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		m.socket.Close() // A late answer would be mistaken for the answer to the next command.
	}
	return r, err
}

// readAnswer returns the next answer to a command. It skips QEMU's greeting and its events.
func readAnswer(lines *bufio.Reader) (result, error) {
	for range maxEvents {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, bufio.ErrBufferFull) {
			return result{}, fmt.Errorf("waiting for QEMU: %w", err)
		}
		if err != nil {
			return result{}, errEnded
		}
		var message struct {
			Return *result
			Error  *struct{ Desc string }
		}
		switch err := json.Unmarshal(line, &message); {
		case err != nil:
			return result{}, errors.New("QEMU's answer cannot be read")
		case message.Error != nil:
			return result{}, qemuError(message.Error.Desc)
		case message.Return != nil:
			return *message.Return, nil
		}
	}
	return result{}, errors.New("QEMU sends events, and no answer")
}

// qemuError returns an error with QEMU's message, shortened and escaped.
func qemuError(message string) error {
	const maxLength = 300
	return errors.New("QEMU says: " + msg.Escape(message[:min(len(message), maxLength)]))
}
