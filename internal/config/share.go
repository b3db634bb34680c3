package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/store"
)

const shareForm = "write --share PATH[:GUEST][:rw], where PATH exists and GUEST is absolute or starts with ~/"

func parseShares(h host.Host, s *spec.Spec, texts []string) ([]spec.Share, error) {
	shares, err := parseEach(texts, func(text string) (spec.Share, error) { return parseShare(h, s.Dir, text) })
	if err != nil {
		return nil, err
	}
	spelled := make([]string, len(shares))
	for i := range shares {
		spelled[i] = shares[i].Host
		if shares[i].Host, err = filepath.EvalSymlinks(spelled[i]); errors.Is(err, fs.ErrNotExist) {
			return nil, badFlag("share", texts[i], fmt.Errorf("%s does not exist", spelled[i]), "check the path, or make it first")
		} else if err != nil {
			return nil, badFlag("share", texts[i], err, "check the path")
		}
	}
	// An earlier run could have aimed a link in a writable tree at anything.
	h.Untrusted = (&spec.Spec{Workspace: s.Workspace, GitDirs: s.GitDirs, Shares: shares}).Writable()
	for i, share := range shares {
		_, links, _ := host.Host{}.Resolve(spelled[i])
		for _, link := range links {
			if !h.Trusts(link.Path) && h.Trusts(share.Host) {
				return nil, badFlag("share", texts[i], fmt.Errorf("it leads through %s, a link that the sandbox can change", link.Path),
					"if you mean "+share.Host+", share that by its own name")
			}
		}
	}
	return shares, nil
}

// parseShare reads PATH[:GUEST][:rw]. It leaves the links in the host's path.
func parseShare(h host.Host, dir, text string) (spec.Share, error) {
	absolute := func(path string) string {
		if path == "~" || strings.HasPrefix(path, "~/") {
			return filepath.Join(h.Home, path[1:])
		} else if filepath.IsAbs(path) {
			return filepath.Clean(path)
		}
		return filepath.Join(dir, path)
	}
	var share spec.Share
	path, guest := text, ""
	if path, share.Writable = strings.CutSuffix(path, ":rw"); !share.Writable {
		path = strings.TrimSuffix(path, ":ro")
	}
	// A colon may be part of a name, so the whole is tried as a path first.
	if _, err := os.Lstat(absolute(path)); err != nil {
		if colon := max(strings.LastIndex(path, ":/"), strings.LastIndex(path, ":~")); colon >= 0 {
			path, guest = path[:colon], path[colon+1:]
		} else if strings.Contains(path, ":") {
			return spec.Share{}, badFlag("share", text, errors.New("no such path, and what follows the colon is neither a guest path nor rw"), shareForm)
		}
	}
	if path == "" || strings.HasPrefix(guest, "~") && guest != "~" && guest[1] != '/' {
		return spec.Share{}, badFlag("share", text, errors.New("not a share"), shareForm)
	}
	share.Host, share.Guest = absolute(path), absolute(path)
	if guest != "" {
		share.Guest = absolute(guest)
	}
	if host.Within(h.Home, share.Guest) {
		share.Guest = filepath.Join(h.RealHome, strings.TrimPrefix(share.Guest, h.Home))
	}
	return share, nil
}

// checkShares refuses shares that would undo the sandbox, or each other.
func checkShares(h host.Host, st store.Store, s *spec.Spec) error {
	kernel := []string{"/proc", "/sys", "/dev"}
	for _, dir := range st.Dirs() {
		if host.Within(dir, s.Workspace) {
			return hint.With(fmt.Errorf("the workspace %s lies in paddock's own %s", s.Workspace, dir), "start in a project's directory")
		}
	}
	for i, share := range s.Shares {
		holds := func(path string) func(string) bool {
			return func(dir string) bool { return host.Within(dir, path) }
		}
		var cause, next string
		switch {
		case share.Host == "/" || slices.ContainsFunc(kernel, holds(share.Host)) && !host.Within("/dev/shm", share.Host):
			cause, next = "it would show the host's processes or devices", "share the files that are needed"
		case slices.ContainsFunc(st.Dirs(), holds(share.Host)):
			cause, next = "paddock's own files are never visible inside", "copy what is needed to another place, and share that"
		case share.Guest == "/" || share.Guest == "/run" || share.Guest == h.RealHome || share.Guest == s.Workspace ||
			slices.ContainsFunc(append(kernel, layout.RunDir), holds(share.Guest)) && !host.Within("/dev/shm", share.Guest):
			cause, next = "inside, "+share.Guest+" is the sandbox's own", "give it another place: --share "+share.Host+":/mnt/shared"
		case slices.ContainsFunc(s.Shares[:i], func(o spec.Share) bool { return o.Guest == share.Guest && o != share }):
			cause, next = "another share is at "+share.Guest+" too", "give each a place of its own"
		default:
			continue
		}
		return badFlag("share", share.Host, errors.New(cause), next)
	}
	return nil
}
