package supervisor

import (
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/store"
)

const (
	notesFile = "unread"
	maxNotes  = 1 << 20
)

// leaveNotes keeps escaped lines that nobody was there to see, for the next user. The log has the same events.
func (s *server) leaveNotes(notes []string) {
	joined := strings.TrimSpace(strings.Join(notes, "\n"))
	if joined == "" {
		return
	}
	file, err := os.OpenFile(s.path(notesFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	_ = unix.Flock(int(file.Fd()), unix.LOCK_EX) // against a reader that empties it
	if info, err := file.Stat(); err == nil && info.Size() < maxNotes {
		_, _ = file.WriteString(joined + "\n")
	}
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
