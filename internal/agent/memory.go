package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/regular"
)

const sharedMemory = ".agents/MEMORY.md"

// remember writes the Spec's memory if the agent has none yet, and returns what the prompt must say of it.
func (p Profile) remember(s Setup) (note string, err error) {
	if len(s.Spec.AgentMemory) == 0 {
		return "", nil
	}
	slug := strings.Map(func(c rune) rune {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' {
			return c
		}
		return '-'
	}, s.Spec.Workspace)
	file := strings.Replace(cmp.Or(p.memoryFile, sharedMemory), "<slug>", slug, 1)
	if p.memoryFile == "" {
		note = fmt.Sprintf("\nYour notes on this project are in %s. Read them first, and keep them up to date.\n", code(filepath.Join(s.Host.RealHome, file)))
	}
	if _, err = lstatPrivate(s.Home, file); errors.Is(err, fs.ErrNotExist) {
		err = regular.Replace(s.Home, file, []byte(strings.TrimRight(strings.Join(s.Spec.AgentMemory, "\n\n"), "\n")+"\n"))
	}
	return note, err
}
