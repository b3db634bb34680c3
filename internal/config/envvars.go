package config

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// environEntries converts PADDOCK_WALL, PADDOCK_IMAGE, PADDOCK_KERNEL and PADDOCK_KUBE_* to entries. With these
// variables a machine or a CI job chooses how sandboxes are built, for every verb and every project.
func environEntries(h host.Host) (entries []modfile.Entry) {
	for _, key := range append([]modfile.Key{modfile.Wall, modfile.Image, modfile.Kernel}, clusterKeys()...) {
		name := "PADDOCK_" + strings.ToUpper(strings.TrimPrefix(string(key), "machine."))
		if value := h.Getenv(name); value != "" {
			entries = append(entries, modfile.Entry{Key: key, Args: []string{value}, Pos: modfile.Pos{File: "$" + name}})
		}
	}
	return entries
}
