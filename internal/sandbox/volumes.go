package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/replica"
	"github.com/paddock-sandbox/paddock/internal/spec"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// volumesDir, in a sandbox's directory, has the ledger of each volume that holds no work. A start moves one to ledgersDir
// before anything is written to its volume, and it returns only when all has come back. So no start overwrites work.
const volumesDir = "volumes"

// takeVolume locks the oldest free volume at the wall's place, or names a new one. Runs that overlap get one each.
func (in *instance) takeVolume() wall.Volume {
	if in.traits.VolumePlace == "" {
		return wall.Volume{}
	}
	in.cleanups = append(in.cleanups, func() error {
		if in.volumeLedger != nil {
			in.volumeLedger.release()
		}
		return nil
	})
	for l := range freeLedgers(in.Box, volumesDir) {
		if l.read() == nil && in.canReuse(l) {
			in.volumeLedger = l
			return l.Volume
		}
		l.release()
	}
	name := fmt.Sprintf("paddock-%x-%s", time.Now().UnixNano(), strings.ToLower(rand.Text()[:8]))
	return wall.Volume{Place: in.traits.VolumePlace, Name: name}
}

// canReuse keeps the volumes that have had a repository from a sandbox that is to see none, as a sync leaves some of git's files.
func (in *instance) canReuse(l *ledger) bool {
	sameGit := (l.Workspace.Guards.Git == spec.GitHidden) == (in.Spec.Guards.Git == spec.GitHidden)
	return sameGit && l.Wall == in.Spec.Wall && l.Volume.Place == in.traits.VolumePlace
}

// recordVolume gives an empty ledger to a volume that is about to be made. If an earlier one of that name was removed
// behind paddock's back, what that held must not be taken for deleted.
func (in *instance) recordVolume() (err error) {
	v := in.volume
	if in.volumeLedger != nil {
		return in.volumeLedger.forgetCopies()
	}
	held := heldBy{Wall: in.Spec.Wall, Volume: v, Trees: []replica.Tree{{Source: in.Spec.Workspace, Writable: true}}}
	held.Workspace.Guards = in.Spec.Guards
	in.volumeLedger, err = newLedger(filepath.Join(in.Box.Dir, volumesDir, v.Name), held)
	return err
}

// forgetCopies removes what the replica remembers of each tree.
func (l *ledger) forgetCopies() error {
	entries, err := os.ReadDir(l.path)
	for _, entry := range entries {
		if entry.Name() != ledgerFile {
			err = errors.Join(err, os.Remove(filepath.Join(l.path, entry.Name())))
		}
	}
	return err
}

// RemoveVolumes removes the volumes of a sandbox that is not running, once [Rescue] has left no work in them.
// With force, one that cannot be removed is named and forgotten. Of o it needs Host, Store, Box and Notify.
func RemoveVolumes(ctx context.Context, o Options, force bool) (err error) {
	for l := range freeLedgers(o.Box, volumesDir) {
		failure := l.read()
		if failure == nil {
			failure = o.removeVolume(ctx, l)
		}
		if failure != nil && !force {
			l.release()
			err = cmp.Or(err, hint.With(failure, "start that engine, or leave the volume there with paddock destroy --force "+o.Box.ID.String()))
			continue
		}
		if failure != nil {
			o.Notify("warning: " + text.Escape(failure.Error()))
		}
		err = cmp.Or(err, l.remove())
	}
	return err
}

func (o Options) removeVolume(ctx context.Context, l *ledger) error {
	keeper, ok := walls()[l.Wall].(wall.VolumeKeeper)
	if !ok {
		return fmt.Errorf("this paddock has no %s wall with volumes", text.Escape(string(l.Wall)))
	}
	if err := keeper.RemoveVolume(ctx, o.hostFor(l), l.Volume); err != nil {
		return fmt.Errorf("the volume %s is not removed: %w", l.Volume.Name, err)
	}
	return nil
}
