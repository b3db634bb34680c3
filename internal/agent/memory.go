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

// sharedMemory is the memory file, relative to the home, of the agents that have none of their own.
const sharedMemory = ".agents/MEMORY.md"

// seedMemory writes the Spec's initial memory, unless the agent has a memory file already. It returns the text that the
// prompt needs to point the agent to that file.
func (p Profile) seedMemory(s Setup) (note string, err error) {
	if len(s.Spec.AgentMemory) == 0 {
		return "", nil
	}
	scheme := PathScheme{Workspace: s.Spec.Workspace}
	if len(s.Spec.GitDirs) > 0 {
		scheme.GitDir = s.Spec.GitDirs[0]
	}
	file := scheme.Expand(cmp.Or(p.memoryFile, sharedMemory))
	if p.memoryFile == "" {
		note = fmt.Sprintf("\nYour notes on this project are in %s. Read them first, and keep them up to date.\n", codeSpan(filepath.Join(s.Host.RealHome, file)))
	}
	if _, err = lstatPrivate(s.Home, file); errors.Is(err, fs.ErrNotExist) {
		err = safefs.ReplaceFile(s.Home, file, []byte(strings.TrimRight(strings.Join(s.Spec.AgentMemory, "\n\n"), "\n")+"\n"))
	}
	return note, err
}
