package workspace

import (
	"bytes"
	"maps"
	"os"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

// maxSnapshot bounds the content that is kept of one protected file, and maxSnapshots that of all.
const (
	maxSnapshot  = 512 << 10
	maxSnapshots = 32 << 20
)

// A snapshot is a guarded path at the start. With user namespaces a program can shed its cover, and then replace it.
type snapshot struct {
	node
	// data is nil unless it is a protected file.
	data []byte
}

func (p *planner) takeSnapshots() {
	budget := int64(maxSnapshots)
	var add func(path string, guard layout.Guard)
	add = func(path string, guard layout.Guard) {
		s := snapshot{node: p.lstat(path)}
		if !s.exists() || len(p.earlier) >= 2*maxCovers {
			return
		}
		if s.isFile() && guard == layout.Protect {
			s.data, _ = regular.Read(p.openFile, path, min(maxSnapshot, budget))
			budget -= int64(len(s.data))
		}
		p.earlier = append(p.earlier, s)
		if s.isDir() && guard == layout.Protect {
			entries, _ := p.list(path)
			for _, entry := range entries {
				add(path+"/"+entry.Name(), guard)
			}
		}
	}
	for _, t := range p.trees {
		for _, name := range slices.Sorted(maps.Keys(t.covers)) {
			add(t.path+"/"+name, t.covers[name])
		}
	}
}

// compare reports each guarded path that is no longer what it was at the start, or at its last report.
func (g *Guard) compare() {
	if len(g.first.earlier) == 0 {
		return
	}
	p := g.newPlanner(g.host, g.stateDir)
	defer p.close()
	for i, was := range g.first.earlier {
		now := snapshot{node: node{was.path, p.lstat(was.path).info}}
		same := now.exists() == was.exists() && (!now.exists() || os.SameFile(was.info, now.info))
		if was.data != nil {
			now.data, _ = regular.Read(p.openFile, was.path, maxSnapshot)
			same = now.isFile() && now.data != nil && bytes.Equal(now.data, was.data) && now.info.Mode() == was.info.Mode()
		}
		if !now.isFile() || len(now.data) > len(was.data) {
			now.data = nil // the snapshots must not grow
		}
		g.first.earlier[i] = now
		t, name := p.locate(was.path)
		if same || t == nil || !p.first("compared", was.path) {
			continue
		}
		kept := ""
		if was.data != nil {
			kept = "; its earlier content is in quarantine"
			if err := quarantine.In(g.stateDir).Keep(t.path, name, was.info.Mode(), was.data); err != nil {
				kept = "; its earlier content is lost: " + text.Escape(err.Error())
			}
		}
		// These are not subject to maxReports, or a flood of others could hide them.
		g.replaced = append(g.replaced, p.show(was.path)+" was replaced or moved during the run, which --nested lets a program do"+kept)
	}
}
