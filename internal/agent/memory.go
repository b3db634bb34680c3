package agent

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const sharedMemory = ".agents/MEMORY.md"

// remember writes the Spec's memory if the agent has none yet, and returns what the prompt must say of it.
func (p Profile) remember(s Setup) (note string, err error) {
	if len(s.Spec.AgentMemory) == 0 {
		return "", nil
	}
	filing := Filing{Workspace: s.Spec.Workspace}
	if len(s.Spec.GitDirs) > 0 {
		filing.GitDir = s.Spec.GitDirs[0]
	}
	file := filing.Fill(cmp.Or(p.memoryFile, sharedMemory))
	if p.memoryFile == "" {
		note = fmt.Sprintf("\nYour notes on this project are in %s. Read them first, and keep them up to date.\n", code(filepath.Join(s.Host.RealHome, file)))
	}
	if _, err = lstatPrivate(s.Home, file); errors.Is(err, fs.ErrNotExist) {
		err = safefs.ReplaceFile(s.Home, file, []byte(strings.TrimRight(strings.Join(s.Spec.AgentMemory, "\n\n"), "\n")+"\n"))
	}
	return note, err
}
