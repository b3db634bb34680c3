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

// unsyncedFile, among the records of a machine's disk, says that the disk holds work that could not come back.
//
// Without it a boot makes the disk's workspace what the host's is. After a crash that is the only safe way: the disk may
// then be older than what has come back, and its files would pass for the sandbox's changes.
const unsyncedFile = "unsynced"

// copyToDisk gives a machine the gate's copy on its own disk, and returns the Setup that mounts it from there.
func (in *instance) copyToDisk(ctx context.Context, m wall.Machine, setup protocol.Setup) (protocol.Setup, error) {
	trees, err := in.trees(setup.Mounts)
	if err != nil {
		return setup, err
	}
	var list []replica.Tree
	for _, i := range slices.Sorted(maps.Keys(trees)) {
		list = append(list, trees[i])
	}
	c := in.newCopies(m.Copies(), m.DiskRecords(), list)
	c.lasting = true
	way, unsynced := replica.Send|replica.Anew, filepath.Join(m.DiskRecords(), unsyncedFile)
	if _, err := os.Lstat(unsynced); err == nil || m.Woken() {
		way = replica.Both
	}
	if err := in.fill(ctx, way); err != nil {
		return setup, err
	}
	c.used = way == replica.Both
	setup.Mounts = slices.Clone(setup.Mounts)
	for i, t := range trees {
		setup.Mounts[i] = c.mountOf(t, setup.Mounts[i])
	}
	return setup, os.RemoveAll(unsynced)
}

// keepOnDisk is for a machine that has ended, and whose last sync has failed with cause.
func keepOnDisk(m wall.Machine, cause error) error {
	if !m.Halted() {
		return nil // it has crashed, which its command has reported
	}
	failure := fmt.Errorf("some work may not have come back from the machine: %w", cause)
	noted := os.WriteFile(filepath.Join(m.DiskRecords(), unsyncedFile), nil, 0o600)
	return msg.WithHint(errors.Join(failure, noted), "it stays on the sandbox's disk, and the next start tries again")
}

// whileInStep brings a machine's work back, and runs save with no sync under way. If that succeeds, no other follows.
func (c *copies) whileInStep(ctx context.Context, save func() error) error {
	if c == nil {
		return save()
	}
	// What cannot come back now is kept in the snapshot.
	_, _ = c.sync(ctx, replica.Both|replica.Remember)
	c.syncing.Lock()
	defer c.syncing.Unlock()
	err := save()
	c.closed = err == nil
	return err
}
