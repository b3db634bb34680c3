package workspace

import (
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/regular"
)

// maxUpstreams bounds the refs that are looked at for upstreams.
const maxUpstreams = 1000

// upstreams makes each of origin's branches the upstream of its namesake, unless the repository names one.
// git would record that on `switch` or `push -u`, if it could write its config, and `git pull` needs it.
func (p *planner) upstreams(r repo) (settings []setting) {
	const prefix = "refs/remotes/origin/"
	if !p.writable(r.common) || lastValue(r.config.settings, "remote.origin.url") == "" {
		return nil
	}
	var names []string
	budget := maxUpstreams
	for dirs := []string{""}; len(dirs) > 0 && budget > 0; dirs = dirs[1:] {
		entries, _ := p.readDir(r.common + "/" + prefix + dirs[0])
		entries = entries[:min(len(entries), budget)]
		budget -= len(entries)
		for _, entry := range entries {
			if name := dirs[0] + entry.Name(); entry.IsDir() {
				dirs = append(dirs, name+"/")
			} else {
				names = append(names, name)
			}
		}
	}
	packed, _ := regular.Read(p.openFile, r.common+"/packed-refs", maxFile)
	for rest := string(packed); len(names) < maxUpstreams; {
		var name string
		var found bool
		if _, rest, found = strings.Cut(rest, " "+prefix); !found {
			break
		}
		name, rest, _ = strings.Cut(rest, "\n")
		names = append(names, name)
	}

	set := map[string]bool{"branch.HEAD.merge": true}
	for _, s := range r.config.settings {
		set[s.key] = true
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		key := "branch." + name
		if !set[key+".merge"] && len(key) < maxSection && !strings.ContainsAny(name, "\n\x00") {
			settings = append(settings, setting{key + ".remote", "origin"}, setting{key + ".merge", "refs/heads/" + name})
		}
	}
	return settings
}
