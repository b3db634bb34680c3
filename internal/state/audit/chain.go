package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// A file ends with the line that takes it to maxFileSize, and the newest maxFiles are kept.
	maxFileSize = 8 << 20
	maxFiles    = 16
	// lockPatience is for a writer that was suspended while it held the lock.
	lockPatience = 10 * time.Second
	suffix       = ".jsonl"
)

// A chain is a log's directory. It remembers nothing: any process may have written since.
type chain struct {
	dir      string
	fileSize int64
}

func chainIn(stateDir string) chain { return chain{filepath.Join(stateDir, "log"), maxFileSize} }

func (c chain) path(file int64) string {
	return filepath.Join(c.dir, fmt.Sprintf("%06d%s", file, suffix))
}

// files returns the numbers of the files, oldest first.
func (c chain) files() ([]int64, error) {
	entries, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var files []int64
	for _, entry := range entries {
		n, _ := strconv.ParseInt(strings.TrimSuffix(entry.Name(), suffix), 10, 60)
		if n > 0 && entry.Name() == filepath.Base(c.path(n)) {
			files = append(files, n)
		}
	}
	slices.Sort(files)
	return files, err
}

// lock takes the directory's lock, until the file is closed.
func (c chain) lock(how int) (*os.File, error) {
	dir, err := open(c.dir, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(lockPatience); ; time.Sleep(time.Millisecond) {
		err := unix.Flock(int(dir.Fd()), how|unix.LOCK_NB)
		if err == nil {
			return dir, nil
		}
		if busy := errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR); !busy || time.Now().After(deadline) {
			dir.Close()
			return nil, msg.WithHint(fmt.Errorf("locking %s: %w", c.dir, err), "resume or end any suspended paddock of this sandbox")
		}
	}
}

// open is os.OpenFile without the five calls that try to make the file pollable.
func open(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// append writes events that are already clean, and returns how many of them are in the log.
func (c chain) append(events []Event) (written int, err error) {
	defer func() {
		if err != nil && msg.Hint(err) == "" {
			err = msg.WithHint(fmt.Errorf("writing the audit log: %w", err), "make room on that disk, and see that "+c.dir+" is a directory that you can write")
		}
	}()
	lock, err := c.lock(unix.LOCK_EX)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(c.dir, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			lock, err = c.lock(unix.LOCK_EX)
		}
	}
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	w := writer{chain: c}
	if w.note, err = open(filepath.Join(c.dir, headFile), os.O_RDWR|os.O_CREATE); err != nil {
		return 0, err
	}
	defer w.note.Close()
	if err := w.findHead(); err != nil {
		return 0, err
	}
	for written < len(events) && err == nil {
		var n int
		n, err = w.fill(events[written:])
		written += n
	}
	return written, err
}

// A writer holds the lock.
type writer struct {
	chain
	head
	note    *os.File
	repairs []Event
}

func (w *writer) repaired(reason string) {
	w.repairs = append(w.repairs, Event{Time: time.Now().UTC().Truncate(time.Millisecond), Kind: Repair, Reason: reason})
}

// findHead reads the head, or makes it anew from the last record.
func (w *writer) findHead() (err error) {
	if w.head, err = readHead(w.note); !errors.Is(err, errNoHead) {
		return err
	}
	files, err := w.files()
	if err != nil {
		return err
	}
	w.head = head{file: 1, hash: noHash}
	if len(files) == 0 {
		return w.write(w.note)
	}
	w.repaired(errNoHead.Error() + ", so lines before this one may have been cut off")
	// The newest file may have no whole line yet.
	for _, w.file = range files[max(0, len(files)-2):] {
		f, err := open(w.path(w.file), os.O_RDONLY)
		if err != nil {
			return err
		}
		lines := scanner{file: f}
		for line := range lines.all() {
			if l, ok := parseLink(line); ok {
				w.pass(line, l.Seq)
			}
		}
		f.Close()
		if w.size = lines.offset; lines.err != nil {
			return lines.err
		}
	}
	return nil
}

// fill writes as many events as the newest file has room for, and moves on to the next file if it is full.
func (w *writer) fill(events []Event) (int, error) {
	f, err := open(w.path(w.file), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	if err := w.catchUp(f); err != nil {
		return 0, err
	}
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	at, repairs := w.size, len(w.repairs)
	for i := 0; i < repairs+len(events) && (i < repairs || w.size < w.fileSize); i++ {
		r, from := Record{Version: version, Seq: w.seq + 1, Prev: w.hash}, lines.Len()
		if i < repairs {
			r.Event = w.repairs[i]
		} else {
			r.Event = events[i-repairs]
		}
		if err := encoder.Encode(&r); err != nil {
			return 0, err
		}
		w.pass(lines.Bytes()[from:], r.Seq)
	}
	w.repairs = nil
	// Write counts the bytes of a write that fails half way, which WriteAt does not.
	if _, err := f.Seek(at, 0); err != nil {
		return 0, err
	}
	n, err := f.Write(lines.Bytes())
	written := max(0, bytes.Count(lines.Bytes()[:n], []byte("\n"))-repairs)
	if err != nil {
		return written, err
	}
	if w.size < w.fileSize {
		return written, w.write(w.note)
	}
	return written, w.rotate()
}

func (w *writer) rotate() error {
	w.file, w.size = w.file+1, 0
	if err := w.write(w.note); err != nil {
		return err
	}
	files, err := w.files()
	for _, file := range files {
		if file <= w.file-maxFiles {
			err = errors.Join(err, os.Remove(w.path(file)))
		}
	}
	return err
}

// catchUp deals with a file that does not end where the head says. A write that was cut short leaves
// lines that continue the chain, and part of one: that part goes. Anything else is evidence, and stays.
// The chain then goes on from the head, so that Verify still finds the gap.
func (w *writer) catchUp(f *os.File) error {
	info, err := f.Stat()
	if err != nil || info.Size() == w.size {
		return err
	}
	lines := scanner{file: f, offset: w.size}
	for line := range lines.all() {
		l, ok := parseLink(line)
		if !ok || l.Prev != w.hash {
			break
		}
		w.pass(line, l.Seq)
	}
	switch torn := info.Size() - w.size; {
	case lines.err != nil || torn == 0:
		return lines.err
	case torn > 0 && lines.offset == w.size:
		w.repaired(fmt.Sprintf("removed %d bytes of a line that a crash or a full disk left unfinished", torn))
		return f.Truncate(w.size)
	}
	w.size = info.Size()
	last := []byte("\n")
	if w.size > 0 {
		_, err = f.ReadAt(last, w.size-1)
	}
	if err == nil && last[0] != '\n' {
		_, err = f.WriteAt([]byte("\n"), w.size)
		w.size++
	}
	return err
}

// A link is the part of a record that the chain needs.
type link struct {
	Version int    `json:"v"`
	Seq     int64  `json:"seq"`
	Prev    string `json:"prev"`
}

func parseLink(line []byte) (l link, ok bool) {
	err := json.Unmarshal(line, &l)
	return l, err == nil && l.Version > 0 && l.Seq > 0
}
