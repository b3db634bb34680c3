package supervisor

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/state/store"
)

const (
	notesFile = "unread"
	maxNotes  = 1 << 20
)

// leaveNotes keeps escaped lines that nobody was there to see, for the next user. The log has the same events.
// What the disk has no room for stays in memory, until a user leaves or the sandbox stops.
func (s *server) leaveNotes(notes []string) {
	joined := strings.TrimSpace(strings.Join(notes, "\n"))
	if joined != "" && appendNote(s.path(notesFile), joined) != nil {
		s.unsaved.add(joined)
	}
}

func appendNote(path, note string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX) // against a reader that empties it
	info, err := file.Stat()
	if err != nil || info.Size() >= maxNotes {
		return err
	}
	if _, err = file.WriteString(note + "\n"); err != nil {
		_ = file.Truncate(info.Size()) // at worst, a part is shown twice
	}
	return err
}

// unsavedNotes are those that could not be written.
type unsavedNotes struct {
	mu    sync.Mutex
	notes []string
	size  int
}

func (u *unsavedNotes) add(note string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.size < maxNotes {
		u.notes, u.size = append(u.notes, note), u.size+len(note)
	}
}

func (u *unsavedNotes) take() (notes []string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	notes, u.notes, u.size = u.notes, nil, 0
	return notes
}

func takeNotes(box store.Sandbox) []string {
	file, err := os.OpenFile(filepath.Join(box.Dir, notesFile), os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX)
	content, err := io.ReadAll(file)
	if err != nil || len(content) == 0 || file.Truncate(0) != nil {
		return nil
	}
	return []string{string(content)}
}
