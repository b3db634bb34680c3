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
func (p Profile) seedMemory(setup Setup) (note string, err error) {
	if len(setup.Spec.AgentMemory) == 0 {
		return "", nil
	}
	scheme := PathScheme{Workspace: setup.Spec.Workspace}
	if len(setup.Spec.GitDirs) > 0 {
		scheme.GitDir = setup.Spec.GitDirs[0]
	}
	file := scheme.Expand(cmp.Or(p.memoryFile, sharedMemory))
	if p.memoryFile == "" {
		note = fmt.Sprintf("\nYour notes on this project are in %s. Read them first, and keep them up to date.\n", codeSpan(filepath.Join(setup.Host.RealHome, file)))
	}
	if _, err = lstatPrivate(setup.Home, file); errors.Is(err, fs.ErrNotExist) {
		err = safefs.ReplaceFile(setup.Home, file, []byte(strings.TrimRight(strings.Join(setup.Spec.AgentMemory, "\n\n"), "\n")+"\n"))
	}
	return note, err
}
