package sandbox

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// volumesDir, in a sandbox's directory, has the ledger of each volume that holds no work. A start moves one to ledgersDir
// before anything is written to its volume, and it returns only when all has come back. So no start overwrites work.
const volumesDir = "volumes"

// takeVolume locks the oldest free volume at the wall's place. If there is none, the result has no name. Runs that overlap get one each.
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
	return wall.Volume{Place: in.traits.VolumePlace}
}

// canReuse keeps a volume from a sandbox that is to see other files than it has had. A sync leaves some of git's files,
// and all in a dependency or build directory.
func (in *instance) canReuse(l *ledger) bool {
	was, now := l.Workspace.Guards, in.Spec.Guards
	sameGit := (was.Git == spec.GitHidden) == (now.Git == spec.GitHidden)
	sameFiles := slices.Equal(was.Mask, now.Mask) && slices.Equal(was.Expose, now.Expose)
	return sameGit && sameFiles && l.Wall == in.Spec.Wall && l.Volume.Place == in.traits.VolumePlace
}

// newVolume names a volume that is about to be made, and gives it an empty ledger. It forgets one that was not found.
// No name is used twice: if the address should lead to the old volume again, its files would pass for the sandbox's changes.
func (in *instance) newVolume() (name string, err error) {
	if lost := in.volumeLedger; lost != nil {
		in.volumeLedger = nil
		if err := lost.remove(); err != nil {
			return "", err
		}
	}
	name = fmt.Sprintf("paddock-%x-%s", time.Now().UnixNano(), strings.ToLower(rand.Text()[:8]))
	held := heldBy{
		Wall: in.Spec.Wall, Volume: wall.Volume{Place: in.traits.VolumePlace, Name: name},
		Trees: []replica.Tree{{Source: in.Spec.Workspace, Writable: true}},
	}
	held.Workspace.Guards = in.Spec.Guards
	if in.volumeLedger, err = newLedger(filepath.Join(in.Box.Dir, volumesDir, name), held); err != nil {
		return "", err
	}
	return name, nil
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
			err = cmp.Or(err, msg.WithHint(failure, "start that engine, or leave the volume there with paddock destroy --force "+o.Box.ID.String()))
			continue
		}
		if failure != nil {
			o.Notify("warning: " + msg.Escape(failure.Error()))
		}
		err = cmp.Or(err, l.remove())
	}
	return err
}

func (o Options) removeVolume(ctx context.Context, l *ledger) error {
	keeper, ok := walls()[l.Wall].(wall.VolumeKeeper)
	if !ok {
		return fmt.Errorf("this paddock has no %s wall with volumes", msg.Escape(string(l.Wall)))
	}
	if err := keeper.RemoveVolume(ctx, o.hostFor(l), l.Volume); err != nil {
		return fmt.Errorf("the volume %s is not removed: %w", l.Volume.Name, err)
	}
	return nil
}
