package agent

import (
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// A configDir is a directory in which an agent keeps the user's files.
type configDir struct {
	// path is relative to the home. Inside the sandbox the directory is always at this path.
	path string
	// If the variable envVar is set on the host, the directory is at $envVar/envSubdir there.
	envVar, envSubdir string
}

// paths returns a configPath for each name in d.
func (d configDir) paths(names ...string) []configPath {
	paths := make([]configPath, len(names))
	for i, name := range names {
		paths[i] = configPath{d, name}
	}
	return paths
}

func (d configDir) onHost(h host.Host) string {
	if moved := h.Getenv(d.envVar); d.envVar != "" && filepath.IsAbs(moved) {
		return filepath.Join(moved, d.envSubdir)
	}
	return filepath.Join(h.RealHome, d.path)
}

// A configPath is a file or a directory in a configDir.
type configPath struct {
	dir  configDir
	name string
}

func (p configPath) onHost(h host.Host) string { return filepath.Join(p.dir.onHost(h), p.name) }

func (p configPath) inHome() string { return filepath.Join(p.dir.path, p.name) }
