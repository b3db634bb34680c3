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
	for recovery := range unlockedRecoveryDirs(in.Box, volumesDir) {
		if recovery.read() == nil && in.canReuse(recovery) {
			in.volumeRecovery = recovery
			return recovery.Volume
		}
		recovery.release()
	}
	return wall.Volume{Place: in.traits.VolumePlace}
}

// canReuse reports whether the volume of recovery suits this start. A volume must not be reused by a sandbox that may
// see different files, because a sync does not remove everything: it leaves some of git's files, and all files in
// dependency and build directories.
func (in *instance) canReuse(recovery *recoveryDir) bool {
	was, now := recovery.Workspace.Guards, in.Spec.Guards
	gitWasHidden, gitIsHidden := was.Git == spec.GitHidden, now.Git == spec.GitHidden
	sameGit := gitWasHidden == gitIsHidden
	sameFiles := slices.Equal(was.Mask, now.Mask) && slices.Equal(was.Expose, now.Expose)
	return sameGit && sameFiles && recovery.Wall == in.Spec.Wall && recovery.Volume.Place == in.traits.VolumePlace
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
// opts are used.
func RemoveVolumes(ctx context.Context, opts Options, force bool) (err error) {
	for recovery := range unlockedRecoveryDirs(opts.Box, volumesDir) {
		failure := recovery.read()
		if failure == nil {
			failure = opts.removeVolume(ctx, recovery)
		}
		if failure != nil && !force {
			recovery.release()
			err = cmp.Or(err, msg.WithHint(failure, "start that engine, or leave the volume there with paddock destroy --force "+opts.Box.ID.String()))
			continue
		}
		if failure != nil {
			opts.Notify("warning: " + msg.Escape(failure.Error()))
		}
		err = cmp.Or(err, recovery.remove())
	}
	return err
}

func (o Options) removeVolume(ctx context.Context, recovery *recoveryDir) error {
	keeper, ok := walls()[recovery.Wall].(wall.VolumeRemover)
	if !ok {
		return fmt.Errorf("this paddock has no %s wall with volumes", msg.Escape(string(recovery.Wall)))
	}
	if err := keeper.RemoveVolume(ctx, o.hostFor(recovery), recovery.Volume); err != nil {
		return fmt.Errorf("the volume %s is not removed: %w", recovery.Volume.Name, err)
	}
	return nil
}
