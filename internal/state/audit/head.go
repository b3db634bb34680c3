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
	headName = "head"
	// noHash is the Prev of the first line of a log.
	noHash = "0000000000000000000000000000000000000000000000000000000000000000"
)

var (
	errNewer  = errors.New("the log was written by a newer paddock")
	errNoHead = errors.New("the note of where the log ends is missing or damaged")
)

// A head records where the log ended after the last complete write. It saves a writer from reading the log, and lets
// Verify detect that the end was cut off. It is written after the lines, so after a crash it may lag behind them, but
// is never ahead.
type head struct {
	// file is the number of the newest file, and size is its length. seq and hash belong to the last record.
	file, size, seq int64
	hash            string
}

func hashOf(line []byte) string {
	sum := sha256.Sum256(line)
	return hex.EncodeToString(sum[:])
}

// advance moves the head past a line.
func (h *head) advance(line []byte, seq int64) {
	h.size += int64(len(line))
	h.seq = seq
	h.hash = hashOf(line)
}

func newerError() error { return msg.WithHint(errNewer, "upgrade paddock") }

// readHead parses a head file, which holds one line: VERSION FILE SIZE SEQ HASH. It fails with errNoHead if the file is
// empty or damaged.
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
		numbers[i] = int64(number)
		// The version is checked first, because a newer format may have other fields.
		if numbers[0] > version {
			return head{}, newerError()
		}
	}
	if len(fields) != len(numbers)+1 || len(fields[4]) != len(noHash) || numbers[1] == 0 {
		return head{}, errNoHead
	}
	return head{file: numbers[1], size: numbers[2], seq: numbers[3], hash: fields[4]}, nil
}

// write overwrites the head file in place. The line has a fixed width, so that takes one system call and needs no free
// disk space.
func (h head) write(f *os.File) error {
	_, err := f.WriteAt(fmt.Appendf(nil, "%d %06d %010d %012d %s\n", version, h.file, h.size, h.seq, h.hash), 0)
	return err
}
