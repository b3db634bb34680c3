package config

import (
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// environEntries reads PADDOCK_WALL, PADDOCK_IMAGE, PADDOCK_KERNEL and PADDOCK_KUBE_*, with which a machine
// or a CI job says what sandboxes are made of, whatever the verb and the project.
func environEntries(h host.Host) (entries []modfile.Entry) {
	for _, key := range append([]modfile.Key{modfile.Wall, modfile.Image, modfile.Kernel}, clusterKeys()...) {
		name := "PADDOCK_" + strings.ToUpper(strings.TrimPrefix(string(key), "machine."))
		if value := h.Getenv(name); value != "" {
			entries = append(entries, modfile.Entry{Key: key, Args: []string{value}, Pos: modfile.Pos{File: "$" + name}})
		}
	}
	return entries
}
