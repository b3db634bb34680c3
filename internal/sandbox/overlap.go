package sandbox

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/workspace/rules"
)

// shareMounts refuses a share that would show what the gate keeps out, or would take the place of the copy or of a git directory.
func shareMounts(s *spec.Spec, withheld agent.Withheld) ([]layout.Mount, error) {
	var mounts []layout.Mount
	for _, share := range s.Shares {
		if err := checkShare(s, share, withheld); err != nil {
			return nil, err
		}
		mounts = append(mounts, layout.Mount{
			Kind: layout.Bind, Source: share.Host, Target: share.Guest, Writable: share.Writable, Sockets: true,
		})
	}
	return mounts, nil
}

func checkShare(s *spec.Spec, share spec.Share, withheld agent.Withheld) error {
	overlaps := func(path, what string) error {
		return msg.WithHint(fmt.Errorf("the share %s overlaps %s, which is %s", share.Host, path, what), "share a directory that does not hold it")
	}
	for _, tree := range append([]string{s.Workspace}, s.GitDirs...) {
		// At its own path the copy lies on top of it. Elsewhere it would be a way round the gate.
		if tree == share.Host && share.Guest != tree || tree != s.Workspace && host.Within(tree, share.Host) && tree != share.Host {
			return overlaps(tree, "behind the gate")
		}
	}
	rel, inWorkspace := strings.CutPrefix(share.Host, s.Workspace+"/")
	if !inWorkspace {
		return nil
	}
	guards := rules.New(s.Guards, rules.Found{})
	switch {
	case slices.ContainsFunc(strings.Split(rel, "/"), rules.IsGitName):
		return overlaps(share.Host, "git's own")
	case guards.Masked(rel):
		return overlaps(share.Host, `under the guard "mask"`)
	case share.Writable && guards.ReadOnly(rel):
		return overlaps(share.Host, `under the guard "protect"`)
	}
	for _, pattern := range s.Guards.Mask {
		if rules.MayMatchBelow(pattern, rel) {
			return overlaps(filepath.Join(s.Workspace, pattern), `under the guard "mask"`)
		}
	}
	for _, secret := range slices.Concat(withheld.Hidden, withheld.Altered) {
		if path := s.Workspace + "/" + secret; share.Guest != share.Host && (host.Within(share.Host, path) || host.Within(path, share.Host)) {
			return overlaps(path, "kept out as a secret")
		}
	}
	return nil
}

// coverAliases hides paddock's own directories, and the user's side of the workspace, in any other mount that happens
// to hold them. That also pins their parents, so that none can be swapped for a directory made inside.
func coverAliases(mounts []layout.Mount, own, gated []string) []layout.Mount {
	hidden := slices.DeleteFunc(slices.Concat(own, gated), func(dir string) bool {
		_, err := os.Lstat(dir)
		return err != nil
	})
	for i, m := range mounts {
		for _, dir := range hidden {
			if m.Kind != layout.Bind || m.Source == dir || !host.Within(m.Source, dir) {
				continue
			}
			cover := layout.Cover{Path: relative(m.Source, dir), Guard: layout.Mask}
			copied := slices.ContainsFunc(mounts, func(other layout.Mount) bool { return other.Target == dir })
			if !slices.Contains(own, dir) && copied && filepath.Join(m.Target, cover.Path) == dir {
				cover.Guard = layout.Pin // the copy is mounted right there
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
