package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// A file is full once it reaches maxFileSize, and only the newest maxFiles files are kept.
	maxFileSize = 8 << 20
	maxFiles    = 16
	// lockTimeout limits the wait for the lock, whose holder may have been suspended.
	lockTimeout = 10 * time.Second
	fileSuffix  = ".jsonl"
)

// A chain is the directory of a log. It caches nothing, because another process may write at any time.
type chain struct {
	dir      string
	fileSize int64
}

func chainIn(stateDir string) chain { return chain{filepath.Join(stateDir, "log"), maxFileSize} }

func (c chain) path(file int64) string {
	return filepath.Join(c.dir, fmt.Sprintf("%06d%s", file, fileSuffix))
}

// files returns the numbers of the files, oldest first.
func (c chain) files() ([]int64, error) {
	entries, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var files []int64
	for _, entry := range entries {
		n, _ := strconv.ParseInt(strings.TrimSuffix(entry.Name(), fileSuffix), 10, 60)
		if n > 0 && entry.Name() == filepath.Base(c.path(n)) {
			files = append(files, n)
		}
	}
	slices.Sort(files)
	return files, err
}

// lock locks the log's directory until the returned file is closed. It polls, so that it can time out.
func (c chain) lock(mode safefs.LockMode) (*os.File, error) {
	dir, err := openFile(c.dir, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(lockTimeout)
	for {
		err := safefs.LockFile(dir, mode|safefs.NoWait)
		if err == nil {
			return dir, nil
		}
		if !errors.Is(err, safefs.ErrLocked) || time.Now().After(deadline) {
			dir.Close()
			return nil, msg.WithHint(fmt.Errorf("locking %s: %w", c.dir, err), "resume or end any suspended paddock of this sandbox")
		}
		time.Sleep(time.Millisecond)
	}
}

// openFile is like os.OpenFile, but saves the five system calls with which that tries to make the file pollable.
func openFile(path string, flags int) (*os.File, error) {
	for {
		fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), path), nil
		}
		if !errors.Is(err, unix.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

// append writes events that have been cleaned already, and returns how many of them reached the log.
func (c chain) append(events []Event) (written int, err error) {
	defer func() {
		if err != nil && msg.Hint(err) == "" {
			err = msg.WithHint(fmt.Errorf("writing the audit log: %w", err), "make room on that disk, and see that "+c.dir+" is a directory that you can write")
		}
	}()
	lock, err := c.lock(safefs.Exclusive)
	if errors.Is(err, fs.ErrNotExist) {
		if err = os.Mkdir(c.dir, 0o700); err == nil || errors.Is(err, fs.ErrExist) {
			lock, err = c.lock(safefs.Exclusive)
		}
	}
	if err != nil {
		return 0, err
	}
	defer lock.Close()
	w := writer{chain: c}
	if w.headFile, err = openFile(filepath.Join(c.dir, headName), os.O_RDWR|os.O_CREATE); err != nil {
		return 0, err
	}
	defer w.headFile.Close()
	if err := w.findHead(); err != nil {
		return 0, err
	}
	for written < len(events) && err == nil {
		var n int
		n, err = w.writeBatch(events[written:])
		written += n
	}
	return written, err
}

// A writer appends to a chain. It exists only while the lock is held.
type writer struct {
	chain
	head
	headFile *os.File
	// repairs holds the Repair events to write before the next batch.
	repairs []Event
}

// noteRepair queues a Repair event.
func (w *writer) noteRepair(reason string) {
	w.repairs = append(w.repairs, Event{Time: time.Now().UTC().Truncate(time.Millisecond), Kind: Repair, Reason: reason})
}

// findHead reads the head file. If that is missing or damaged, it rebuilds the head from the last record.
func (w *writer) findHead() (err error) {
	if w.head, err = readHead(w.headFile); !errors.Is(err, errNoHead) {
		return err
	}
	files, err := w.files()
	if err != nil {
		return err
	}
	w.head = head{file: 1, hash: noHash}
	if len(files) == 0 {
		return w.write(w.headFile)
	}
	w.noteRepair(errNoHead.Error() + ", so lines before this one may have been cut off")
	// The newest file may have no whole line yet.
	for _, number := range files[max(0, len(files)-2):] {
		w.file = number
		file, err := openFile(w.path(w.file), os.O_RDONLY)
		if err != nil {
			return err
		}
		lines := scanner{file: file}
		for line := range lines.all() {
			if l, ok := parseLink(line); ok {
				w.advance(line, l.Seq)
			}
		}
		file.Close()
		w.size = lines.offset
		if lines.err != nil {
			return lines.err
		}
	}
	return nil
}

// writeBatch writes the queued repairs and as many events as fit in the newest file, and returns the number of events
// written. It rotates the log if the file is then full.
func (w *writer) writeBatch(events []Event) (int, error) {
	file, err := openFile(w.path(w.file), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	if err := w.reconcile(file); err != nil {
		return 0, err
	}
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	encoder.SetEscapeHTML(false)
	start := w.size
	repairs := len(w.repairs)
	for i := range repairs + len(events) {
		if i >= repairs && w.size >= w.fileSize {
			break
		}
		rec := Record{Version: version, Seq: w.seq + 1, Prev: w.hash}
		from := lines.Len()
		if i < repairs {
			rec.Event = w.repairs[i]
		} else {
			rec.Event = events[i-repairs]
		}
		if err := encoder.Encode(&rec); err != nil {
			return 0, err
		}
		w.advance(lines.Bytes()[from:], rec.Seq)
	}
	w.repairs = nil
	// Unlike WriteAt, Write reports how many bytes it wrote when it fails part of the way.
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return 0, err
	}
	n, err := file.Write(lines.Bytes())
	written := max(0, bytes.Count(lines.Bytes()[:n], []byte("\n"))-repairs)
	if err != nil {
		return written, err
	}
	if w.size < w.fileSize {
		return written, w.write(w.headFile)
	}
	return written, w.rotate()
}

// rotate moves the head to a new file, and removes the files that are too old.
func (w *writer) rotate() error {
	w.file++
	w.size = 0
	if err := w.write(w.headFile); err != nil {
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

// reconcile handles a file that does not end where the head says. An interrupted write leaves whole lines that continue
// the chain, which are kept, and a partial line, which is removed. Anything else is evidence of tampering, and stays in
// the file. The chain then continues from the head, so that Verify still finds the gap.
func (w *writer) reconcile(file *os.File) error {
	info, err := file.Stat()
	if err != nil || info.Size() == w.size {
		return err
	}
	lines := scanner{file: file, offset: w.size}
	for line := range lines.all() {
		l, ok := parseLink(line)
		if !ok || l.Prev != w.hash {
			break
		}
		w.advance(line, l.Seq)
	}
	torn := info.Size() - w.size
	switch {
	case lines.err != nil || torn == 0:
		return lines.err
	case torn > 0 && lines.offset == w.size:
		w.noteRepair(fmt.Sprintf("removed %d bytes of a line that a crash or a full disk left unfinished", torn))
		return file.Truncate(w.size)
	}
	// The next record must start on a line of its own.
	w.size = info.Size()
	last := []byte("\n")
	if w.size > 0 {
		_, err = file.ReadAt(last, w.size-1)
	}
	if err == nil && last[0] != '\n' {
		_, err = file.WriteAt([]byte("\n"), w.size)
		w.size++
	}
	return err
}

// A chainLink holds the fields of a record that form the hash chain.
type chainLink struct {
	Version int    `json:"v"`
	Seq     int64  `json:"seq"`
	Prev    string `json:"prev"`
}

// parseLink returns false if the line is not a record.
func parseLink(line []byte) (l chainLink, ok bool) {
	err := json.Unmarshal(line, &l)
	return l, err == nil && l.Version > 0 && l.Seq > 0
}
