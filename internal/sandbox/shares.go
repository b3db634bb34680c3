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

// shareMounts returns the mounts for the Spec's shares. It refuses a share that would expose what the gate keeps out,
// or that would replace the sandbox's copy of the workspace or of a git directory.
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

// checkShare returns an error if a share would bypass the gate or one of the guards.
func checkShare(sandboxSpec *spec.Spec, share spec.Share, withheld agent.Withheld) error {
	overlaps := func(path, what string) error {
		return msg.WithHint(fmt.Errorf("the share %s overlaps %s, which is %s", share.Host, path, what), "share a directory that does not hold it")
	}
	for _, gated := range append([]string{sandboxSpec.Workspace}, sandboxSpec.GitDirs...) {
		// If the directory is shared at its own path, the gate's copy is mounted on top of the share. At any other path
		// the share would bypass the gate.
		sharedElsewhere := gated == share.Host && share.Guest != gated
		insideGitDir := gated != sandboxSpec.Workspace && gated != share.Host && host.Within(gated, share.Host)
		if sharedElsewhere || insideGitDir {
			return overlaps(gated, "behind the gate")
		}
	}
	rel, inWorkspace := strings.CutPrefix(share.Host, sandboxSpec.Workspace+"/")
	if !inWorkspace {
		return nil
	}
	guards := rules.New(sandboxSpec.Guards, rules.Found{})
	switch {
	case slices.ContainsFunc(strings.Split(rel, "/"), rules.IsGitName):
		return overlaps(share.Host, "git's own")
	case guards.Masked(rel):
		return overlaps(share.Host, `under the guard "mask"`)
	case share.Writable && guards.ReadOnly(rel):
		return overlaps(share.Host, `under the guard "protect"`)
	}
	for _, pattern := range sandboxSpec.Guards.Mask {
		if rules.MayMatchBelow(pattern, rel) {
			return overlaps(filepath.Join(sandboxSpec.Workspace, pattern), `under the guard "mask"`)
		}
	}
	for _, secret := range slices.Concat(withheld.Hidden, withheld.Altered) {
		path := sandboxSpec.Workspace + "/" + secret
		nested := host.Within(share.Host, path) || host.Within(path, share.Host)
		if nested && share.Guest != share.Host {
			return overlaps(path, "kept out as a secret")
		}
	}
	return nil
}

// coverAliases masks directories that another bind mount happens to contain: own, which are paddock's directories, and
// gated, which are the user's real workspace and git directories. A mask also pins the parent directories, so the
// sandbox cannot swap one of them for a directory of its own.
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
				// The gate's copy is mounted at this very path, so it is enough to pin it.
				cover.Guard = layout.Pin
			}
			mounts[i].Covers = append(slices.Clip(mounts[i].Covers), cover)
		}
	}
	return mounts
}

// relative returns path relative to dir, which must contain it.
func relative(dir, path string) string {
	// Rel cannot fail, because both paths are absolute.
	rel, _ := filepath.Rel(dir, path)
	return rel
}
