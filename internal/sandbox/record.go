package sandbox

import (
	"encoding/gob"
	"errors"
	"io"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// recordVersion must be raised whenever an earlier release would misinterpret a new record. In version 1 the trees were
// the user's own files, and had no Dir.
const recordVersion = 2

var errDamaged = errors.New("is damaged")

// A record is the stored form of a [recoveryInfo]. Gob matches fields by name, and silently drops a field that it
// cannot match. The fields of record and of the types below must therefore never be renamed, retyped or given another
// meaning, and must not use types from other packages.
type record struct {
	Version int
	// Wall is the name of the wall, and Handle is what that wall needs to find the pod or container.
	Wall, Handle string
	// VolumePlace and VolumeName are the fields of a wall.Volume. They are empty if there is no volume.
	VolumePlace, VolumeName string
	Workspace               recordWorkspace
	Trees                   []recordTree
}

type recordWorkspace struct {
	Root, Dir string
	GitDirs   []string
	Guards    recordGuards
}

type recordGuards struct {
	Protect, Mask, Expose []string
	// Git is "guarded", "hidden" or "open".
	Git string
}

type recordTree struct {
	Source, Dir, Ignores           string
	Covers                         []recordCover
	IsFile, Writable, Project, Git bool
	CarriesIgnored                 bool
}

type recordCover struct {
	Path string
	// Guard is "protect", "mask" or "pin".
	Guard string
}

func writeRecord(w io.Writer, held recoveryInfo) error {
	return gob.NewEncoder(w).Encode(recordOf(held))
}

// readRecord reads a record of this release or an earlier one. Its errors are worded to follow a file name, as in "FILE
// is damaged".
func readRecord(from io.Reader) (recoveryInfo, error) {
	var rec record
	if err := gob.NewDecoder(from).Decode(&rec); err != nil {
		return recoveryInfo{}, errDamaged
	}
	if rec.Version > recordVersion {
		// The wall and the handle are enough for the user to discard the pod or container.
		return recoveryInfo{Wall: spec.Wall(rec.Wall), Handle: rec.Handle}, store.ErrNewer
	}
	return rec.info(), nil
}

// recordOf converts to the stored form.
func recordOf(held recoveryInfo) record {
	w, g := held.Workspace, held.Workspace.Guards
	rec := record{Version: recordVersion, Wall: string(held.Wall), Handle: held.Handle, Workspace: recordWorkspace{
		Root: w.Root, Dir: w.Dir, GitDirs: w.GitDirs,
		Guards: recordGuards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: string(g.Git)},
	}}
	rec.VolumePlace, rec.VolumeName = held.Volume.Place, held.Volume.Name
	for _, t := range held.Trees {
		tree := recordTree{
			Source: t.Source, Dir: t.Dir, Ignores: t.Ignores,
			IsFile: t.IsFile, Writable: t.Writable, Project: t.Project, Git: t.Git, CarriesIgnored: t.Carries == replica.NoBuilds,
		}
		for _, c := range t.Covers {
			tree.Covers = append(tree.Covers, recordCover{Path: c.Path, Guard: string(c.Guard)})
		}
		rec.Trees = append(rec.Trees, tree)
	}
	return rec
}

// info converts from the stored form.
func (r record) info() recoveryInfo {
	w, g := r.Workspace, r.Workspace.Guards
	held := recoveryInfo{Wall: spec.Wall(r.Wall), Handle: r.Handle, Workspace: workspace.Workspace{
		Root: w.Root, Dir: w.Dir, GitDirs: w.GitDirs,
		Guards: spec.Guards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: spec.GitMode(g.Git)},
	}}
	held.Volume = wall.Volume{Place: r.VolumePlace, Name: r.VolumeName}
	for _, stored := range r.Trees {
		tree := replica.Tree{
			Source: stored.Source, Dir: stored.Dir, Ignores: stored.Ignores,
			IsFile: stored.IsFile, Writable: stored.Writable, Project: stored.Project, Git: stored.Git,
		}
		if stored.CarriesIgnored {
			tree.Carries = replica.NoBuilds
		}
		for _, c := range stored.Covers {
			tree.Covers = append(tree.Covers, layout.Cover{Path: c.Path, Guard: layout.Guard(c.Guard)})
		}
		held.Trees = append(held.Trees, tree)
	}
	return held
}
