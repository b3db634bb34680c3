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

// volumesDir is a subdirectory of the sandbox's directory. It has the recovery directory of each volume that holds no
// unsynced work. A start moves the recovery directory to pendingDir before it writes to the volume, and the directory
// moves back only when all work has been synced back. A start can therefore never overwrite work.
const volumesDir = "volumes"

// lockFreeVolume locks and returns the oldest unused volume on the wall's machine, so that concurrent runs each get
// their own. If there is none, the result has no name. If the wall uses no volumes, the result is the zero value.
func (in *instance) lockFreeVolume() wall.Volume {
	if in.traits.VolumePlace == "" {
		return wall.Volume{}
	}
	in.cleanups = append(in.cleanups, func() error {
		if in.volumeRecovery != nil {
			in.volumeRecovery.release()
		}
		return nil
	})
	for l := range unlockedRecoveryDirs(in.Box, volumesDir) {
		if l.read() == nil && in.canReuse(l) {
			in.volumeRecovery = l
			return l.Volume
		}
		l.release()
	}
	return wall.Volume{Place: in.traits.VolumePlace}
}

// canReuse reports whether the volume of l suits this start. A volume must not be reused by a sandbox that may see
// different files, because a sync does not remove everything: it leaves some of git's files, and all files in
// dependency and build directories.
func (in *instance) canReuse(l *recoveryDir) bool {
	was, now := l.Workspace.Guards, in.Spec.Guards
	gitWasHidden, gitIsHidden := was.Git == spec.GitHidden, now.Git == spec.GitHidden
	sameGit := gitWasHidden == gitIsHidden
	sameFiles := slices.Equal(was.Mask, now.Mask) && slices.Equal(was.Expose, now.Expose)
	return sameGit && sameFiles && l.Wall == in.Spec.Wall && l.Volume.Place == in.traits.VolumePlace
}

// newVolume returns the name for a volume that the wall is about to create, and creates its recovery directory. If the
// wall could not find the volume that it was offered, that volume is forgotten.
//
// A name is never used twice. If the engine's address later led to the old volume again, the stale files in it would be
// mistaken for changes made by the sandbox.
func (in *instance) newVolume() (name string, err error) {
	if lost := in.volumeRecovery; lost != nil {
		in.volumeRecovery = nil
		if err := lost.remove(); err != nil {
			return "", err
		}
	}
	name = fmt.Sprintf("paddock-%x-%s", time.Now().UnixNano(), strings.ToLower(rand.Text()[:8]))
	held := recoveryInfo{
		Wall: in.Spec.Wall, Volume: wall.Volume{Place: in.traits.VolumePlace, Name: name},
		Trees: []replica.Tree{{Source: in.Spec.Workspace, Writable: true}},
	}
	held.Workspace.Guards = in.Spec.Guards
	if in.volumeRecovery, err = newRecoveryDir(filepath.Join(in.Box.Dir, volumesDir, name), held); err != nil {
		return "", err
	}
	return name, nil
}

// RemoveVolumes removes the volumes of a stopped sandbox. The caller must call [Rescue] first, so that they hold no
// work. With force, a volume that cannot be removed is reported and then forgotten. Only Host, Store, Box and Notify of
// o are used.
func RemoveVolumes(ctx context.Context, o Options, force bool) (err error) {
	for l := range unlockedRecoveryDirs(o.Box, volumesDir) {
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

func (o Options) removeVolume(ctx context.Context, l *recoveryDir) error {
	keeper, ok := walls()[l.Wall].(wall.VolumeRemover)
	if !ok {
		return fmt.Errorf("this paddock has no %s wall with volumes", msg.Escape(string(l.Wall)))
	}
	if err := keeper.RemoveVolume(ctx, o.hostFor(l), l.Volume); err != nil {
		return fmt.Errorf("the volume %s is not removed: %w", l.Volume.Name, err)
	}
	return nil
}
