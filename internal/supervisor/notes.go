package supervisor

import (
	"os"
	"path/filepath"
	"strings"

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
	if info, err := file.Stat(); err == nil && info.Size() < maxNotes {
		_, _ = file.WriteString(joined + "\n")
	}
}

func takeNotes(box store.Sandbox) []string {
	path := filepath.Join(box.Dir, notesFile)
	content, err := os.ReadFile(path)
	if err != nil || os.Remove(path) != nil {
		return nil
	}
	return []string{string(content)}
}
