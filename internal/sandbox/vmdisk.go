package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
	"github.com/paddock-sandbox/paddock/internal/workspace/replica"
)

// unsyncedFile is a marker in the host's records of a VM's disk. It says that the disk holds work that could not be
// synced back.
//
// Without the marker, a boot overwrites the workspace on the disk with the host's. That is the only safe choice after a
// crash: the disk may then be older than what was already synced back, and its stale files would be mistaken for
// changes made by the sandbox.
const unsyncedFile = "unsynced"

// copyToDisk replicates the gate's copy onto a VM's own disk. It returns setup with the mounts changed to use the
// replicas.
func (in *instance) copyToDisk(ctx context.Context, machine wall.Machine, setup protocol.Setup) (protocol.Setup, error) {
	trees, err := in.treesToCopy(setup.Mounts)
	if err != nil {
		return setup, err
	}
	var list []replica.Tree
	for _, i := range slices.Sorted(maps.Keys(trees)) {
		list = append(list, trees[i])
	}
	copier := in.newReplicator(machine.Copies(), machine.DiskRecords(), list)
	copier.persistent = true
	mode := replica.Send | replica.Reset
	unsynced := filepath.Join(machine.DiskRecords(), unsyncedFile)
	if _, err := os.Lstat(unsynced); err == nil || machine.Restored() {
		mode = replica.Both
	}
	if err := in.firstSync(ctx, mode); err != nil {
		return setup, err
	}
	copier.used = mode == replica.Both
	setup.Mounts = slices.Clone(setup.Mounts)
	for i, t := range trees {
		setup.Mounts[i] = copier.mountOf(t, setup.Mounts[i])
	}
	return setup, os.RemoveAll(unsynced)
}

// markUnsynced records that the disk of a stopped VM holds work, and returns the error for the user. cause is the error
// of the final sync.
func markUnsynced(m wall.Machine, cause error) error {
	if !m.Halted() {
		// The VM has crashed, and its command has already reported that.
		return nil
	}
	failure := fmt.Errorf("some work may not have come back from the machine: %w", cause)
	markErr := os.WriteFile(filepath.Join(m.DiskRecords(), unsyncedFile), nil, 0o600)
	return msg.WithHint(errors.Join(failure, markErr), "it stays on the sandbox's disk, and the next start tries again")
}

// syncAndSave syncs a VM's work back, and then calls save while no sync is running. If save succeeds, no further sync
// runs. If c is nil, it only calls save.
func (c *replicator) syncAndSave(ctx context.Context, save func() error) error {
	if c == nil {
		return save()
	}
	// The error is ignored, because the snapshot keeps whatever cannot be synced now.
	_, _ = c.sync(ctx, replica.Both|replica.SaveListings)
	c.syncing.Lock()
	defer c.syncing.Unlock()
	err := save()
	c.closed = err == nil
	return err
}
