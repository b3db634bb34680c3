package audit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	headFile = "head"
	// noHash stands before the first line of a log.
	noHash = "0000000000000000000000000000000000000000000000000000000000000000"
)

var (
	errNewer  = errors.New("the log was written by a newer paddock")
	errNoHead = errors.New("the note of where the log ends is missing or damaged")
)

// A head says where the log ended after the last whole write. It spares a writer from reading
// the log, and shows up a cut tail. It is written after the lines, so a crash leaves it behind them.
type head struct {
	file, size, seq int64
	hash            string
}

func hashOf(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// pass moves the head over a line.
func (h *head) pass(line []byte, seq int64) {
	h.size, h.seq, h.hash = h.size+int64(len(line)), seq, hashOf(line)
}

func newer() error { return msg.WithHint(errNewer, "upgrade paddock") }

func readHead(f io.ReaderAt) (head, error) {
	var buffer [256]byte
	n, err := f.ReadAt(buffer[:], 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return head{}, err
	}
	line, _, _ := strings.Cut(string(buffer[:n]), "\n")
	fields := strings.Fields(line)
	var numbers [4]int64
	for i := range min(len(fields), len(numbers)) {
		number, err := strconv.ParseUint(fields[i], 10, 60)
		if err != nil {
			return head{}, errNoHead
		}
		if numbers[i] = int64(number); numbers[0] > version {
			return head{}, newer()
		}
	}
	if len(fields) != len(numbers)+1 || len(fields[4]) != len(noHash) || numbers[1] == 0 {
		return head{}, errNoHead
	}
	return head{numbers[1], numbers[2], numbers[3], fields[4]}, nil
}

// write overwrites in place, at one width: that is a single call, and needs no free space.
func (h head) write(f *os.File) error {
	_, err := f.WriteAt(fmt.Appendf(nil, "%d %06d %010d %012d %s\n", version, h.file, h.size, h.seq, h.hash), 0)
	return err
}
