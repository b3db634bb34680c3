package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

// shareMounts refuses a share that would be a second way to a guarded path.
func shareMounts(shares []spec.Share, guarded []layout.Mount) ([]layout.Mount, error) {
	var mounts []layout.Mount
	for _, share := range shares {
		for _, m := range guarded {
			if host.Within(share.Host, m.Source) && filepath.Join(share.Guest, relative(share.Host, m.Source)) == m.Target {
				continue // the guarded tree lies on top of it
			}
			for _, cover := range m.Covers {
				path := filepath.Join(m.Source, cover.Path)
				overlaps := host.Within(share.Host, path) || host.Within(path, share.Host)
				if overlaps && (cover.Guard == layout.Mask || share.Writable && host.Within(m.Source, share.Host)) {
					return nil, hint.With(fmt.Errorf("the share %s overlaps %s, which is under the guard %q", share.Host, path, cover.Guard),
						"share a directory that does not hold it")
				}
			}
		}
		mounts = append(mounts, layout.Mount{
			Kind: layout.Bind, Source: share.Host, Target: share.Guest, Writable: share.Writable, Sockets: true,
		})
	}
	return mounts, nil
}

// coverAliases hides paddock's own directories, and the unguarded workspace, in any other mount that happens
// to hold them. That also pins their parents, so that none can be swapped for a directory made inside.
func coverAliases(mounts []layout.Mount, own []string, guarded []layout.Mount) []layout.Mount {
	hidden := slices.DeleteFunc(slices.Clone(own), func(dir string) bool {
		_, err := os.Lstat(dir)
		return err != nil
	})
	for _, m := range guarded {
		if m.Kind == layout.Bind {
			hidden = append(hidden, m.Source)
		}
	}
	for i, m := range mounts {
		for _, dir := range hidden {
			if m.Kind != layout.Bind || m.Source == dir || !host.Within(m.Source, dir) {
				continue
			}
			cover := layout.Cover{Path: relative(m.Source, dir), Guard: layout.Mask}
			if !slices.Contains(own, dir) && filepath.Join(m.Target, cover.Path) == dir {
				cover.Guard = layout.Pin // the guarded tree is mounted right there
			}
			mounts[i].Covers = append(slices.Clip(mounts[i].Covers), cover)
		}
	}
	return mounts
}

// relative returns path, which lies within dir, as seen from dir.
func relative(dir, path string) string {
	rel, _ := filepath.Rel(dir, path) // both are absolute, so it cannot fail
	return rel
}
