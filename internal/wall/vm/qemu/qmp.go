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
	// maxLine bounds a message, and maxEvents those that may come before an answer.
	maxLine, maxEvents = 64 << 10, 1 << 16
	// answerPatience is long, as a pause waits for the disk.
	answerPatience = 2 * time.Minute
)

var errEnded = errors.New("QEMU has ended")

// A monitor is our end of QMP.
type monitor struct {
	mu     sync.Mutex
	socket *net.UnixConn
	lines  *bufio.Reader
}

type command struct {
	Execute   string    `json:"execute"`
	Arguments arguments `json:"arguments,omitzero"`
}

// arguments has those of all the commands that are used.
type arguments struct {
	Name      string `json:"fdname,omitempty"`
	URI       string `json:"uri,omitempty"`
	Value     int64  `json:"value,omitempty"`
	Bandwidth int64  `json:"max-bandwidth,omitempty"`
}

type result struct {
	Status string `json:"status"`
	Why    string `json:"error-desc"`
}

func newMonitor(socket *net.UnixConn) *monitor {
	return &monitor{socket: socket, lines: bufio.NewReaderSize(socket, maxLine)}
}

func (m *monitor) greet() error { return m.do("qmp_capabilities", arguments{}) }

func (m *monitor) do(name string, args arguments) error {
	_, err := m.ask(command{name, args}, nil)
	return err
}

// ask runs a command, with a descriptor if there is one.
func (m *monitor) ask(c command, file *os.File) (result, error) {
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
	_ = m.socket.SetDeadline(time.Now().Add(answerPatience))
	if _, _, err := m.socket.WriteMsgUnix(line, rights, nil); err != nil {
		return result{}, errEnded
	}
	r, err := readAnswer(m.lines)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		m.socket.Close() // the answer would be taken for the next command's
	}
	return r, err
}

// readAnswer passes over the greeting and events.
func readAnswer(lines *bufio.Reader) (result, error) {
	for range maxEvents {
		line, err := lines.ReadSlice('\n')
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, bufio.ErrBufferFull) {
			return result{}, fmt.Errorf("waiting for QEMU: %w", err)
		} else if err != nil {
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
			return result{}, refusal(message.Error.Desc)
		case message.Return != nil:
			return *message.Return, nil
		}
	}
	return result{}, errors.New("QEMU sends events, and no answer")
}

func refusal(why string) error {
	const most = 300
	return errors.New("QEMU says: " + msg.Escape(why[:min(len(why), most)]))
}
