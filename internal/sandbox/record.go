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

// recordVersion goes up when an earlier release would act wrongly on a new record.
// Under version 1 the trees were the user's own files, and had no Dir.
const recordVersion = 2

var errDamaged = errors.New("is damaged")

// A record is the stored form of a [heldBy]. Gob matches fields by name, and silently drops one that it cannot match.
// So a field of these types is never renamed, retyped or given another meaning, and none has a type of another package.
type record struct {
	Version int
	// Wall is the wall's name, and Handle is what that wall finds the enclosure by.
	Wall, Handle string
	// These two are those of a wall.Volume, or empty.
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

func writeRecord(w io.Writer, held heldBy) error {
	return gob.NewEncoder(w).Encode(recordOf(held))
}

// readRecord reads what this release or an earlier one wrote. The text of its error follows the name of the file.
func readRecord(from io.Reader) (heldBy, error) {
	var r record
	if err := gob.NewDecoder(from).Decode(&r); err != nil {
		return heldBy{}, errDamaged
	}
	if r.Version > recordVersion {
		// The wall and the handle still let the user give the enclosure up.
		return heldBy{Wall: spec.Wall(r.Wall), Handle: r.Handle}, store.ErrNewer
	}
	return r.held(), nil
}

func recordOf(held heldBy) record {
	w, g := held.Workspace, held.Workspace.Guards
	r := record{Version: recordVersion, Wall: string(held.Wall), Handle: held.Handle, Workspace: recordWorkspace{
		Root: w.Root, Dir: w.Dir, GitDirs: w.GitDirs,
		Guards: recordGuards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: string(g.Git)},
	}}
	r.VolumePlace, r.VolumeName = held.Volume.Place, held.Volume.Name
	for _, t := range held.Trees {
		tree := recordTree{
			Source: t.Source, Dir: t.Dir, Ignores: t.Ignores,
			IsFile: t.IsFile, Writable: t.Writable, Project: t.Project, Git: t.Git, CarriesIgnored: t.Carries == replica.NoBuilds,
		}
		for _, c := range t.Covers {
			tree.Covers = append(tree.Covers, recordCover{Path: c.Path, Guard: string(c.Guard)})
		}
		r.Trees = append(r.Trees, tree)
	}
	return r
}

func (r record) held() heldBy {
	w, g := r.Workspace, r.Workspace.Guards
	held := heldBy{Wall: spec.Wall(r.Wall), Handle: r.Handle, Workspace: workspace.Workspace{
		Root: w.Root, Dir: w.Dir, GitDirs: w.GitDirs,
		Guards: spec.Guards{Protect: g.Protect, Mask: g.Mask, Expose: g.Expose, Git: spec.GitMode(g.Git)},
	}}
	held.Volume = wall.Volume{Place: r.VolumePlace, Name: r.VolumeName}
	for _, t := range r.Trees {
		tree := replica.Tree{
			Source: t.Source, Dir: t.Dir, Ignores: t.Ignores,
			IsFile: t.IsFile, Writable: t.Writable, Project: t.Project, Git: t.Git,
		}
		if t.CarriesIgnored {
			tree.Carries = replica.NoBuilds
		}
		for _, c := range t.Covers {
			tree.Covers = append(tree.Covers, layout.Cover{Path: c.Path, Guard: layout.Guard(c.Guard)})
		}
		held.Trees = append(held.Trees, tree)
	}
	return held
}
