package vm

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/wall/vm/machine"
)

// A snapshot consists of two files. The manifest is written last, and is removed before the machine runs again.
const (
	manifestFile = "machine.json"
	memoryFile   = "memory"
	// maxManifest is large because the manifest includes the file server's state.
	maxManifest = 512 << 20
	// maxDeviceState limits what a hypervisor may save in addition to the memory and a header for each page.
	maxDeviceState = 256 << 20
)

// A manifest holds what is needed to restore a saved machine. Its format may change only together with
// machine.Version, which the sandbox's record stores.
type manifest struct {
	Shape Shape `json:"shape"`
	// Parts has a digest of each thing that must not have changed since the save. The keys are stored, and are also
	// shown to the user.
	Parts map[string]string `json:"parts"`
	// Checksum is the CRC-32 of Files followed by the memory file.
	Checksum uint32 `json:"checksum"`
	Balloon  int64  `json:"balloon"`
	// Files is the file server's state.
	Files []byte `json:"files"`
}

// environmentDigests returns the current value for a manifest's Parts. The kernel's and the guest's binaries are left
// out: they are in the machine's memory, so upgrading them on the host does no harm.
func (e *enclosure) environmentDigests() (map[string]string, error) {
	disk, err := e.disk.Stat()
	if err != nil {
		return nil, err
	}
	var shared []string
	for _, mount := range e.setup.Mounts {
		switch {
		case mount.Kind != layout.Bind:
		case mount.Private:
			// The source counts too, because only one of a sandbox's copies of the workspace is in sync with the
			// machine's.
			shared = append(shared, fmt.Sprintf("%q %t %q", mount.Target, mount.Writable, mount.Source))
		// Optional mounts may come and go, except those under RunDir: git needs every object store that is lent there.
		case !mount.Optional || host.Within(layout.RunDir, mount.Target):
			shared = append(shared, fmt.Sprintf("%q %t", mount.Target, mount.Writable))
		}
	}
	slices.Sort(shared)
	return map[string]string{
		"the hypervisor": digest(e.hypervisor.ID()), "the image": digest(e.imageID), "the disk": digest(host.Stamp("", disk)),
		"the kernel": digest(e.opts.Spec.Machine.Kernel), "what is shared": digest(shared...),
	}, nil
}

// Protocol implements wall.Machine.
func (*enclosure) Protocol() int { return machine.Version }

// Restored implements wall.Machine.
func (e *enclosure) Restored() bool { return e.restored }

// Save implements wall.Machine.
func (e *enclosure) Save(ctx context.Context) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Flush first, so that the disk and the shares have everything that was written, even if the snapshot is lost.
	if err := e.control.Flush(bootTimeout); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	saved := manifest{Shape: e.shape, Balloon: e.balloon}
	saved.Files, err = e.files.Save(ctx)
	if err == nil {
		err = e.machine.Pause()
	}
	if err == nil {
		err = e.writeSnapshot(saved)
	}
	e.paused = err == nil
	if err != nil {
		os.Remove(filepath.Join(e.opts.Box.SnapshotDir(), memoryFile))
		e.files.Continue()
		return msg.WithHint(errors.Join(err, e.machine.Resume()), "check that "+e.opts.Box.Dir+" is on a disk with room; the sandbox runs on")
	}
	return nil
}

// writeSnapshot writes the paused machine's memory, and then completes and writes the manifest.
func (e *enclosure) writeSnapshot(saved manifest) error {
	if err := os.MkdirAll(e.opts.Box.SnapshotDir(), 0o700); err != nil {
		return err
	}
	dir, err := os.OpenRoot(e.opts.Box.SnapshotDir())
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := dir.OpenFile(memoryFile, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	sum := crc32.NewIEEE()
	sum.Write(saved.Files)
	limit := e.shape.Memory + e.shape.Memory/256 + maxDeviceState
	if err := e.machine.Save(&limitedWriter{io.MultiWriter(file, sum), limit}); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), e.disk.Sync()); err != nil {
		return err
	}
	saved.Checksum = sum.Sum32()
	if saved.Parts, err = e.environmentDigests(); err != nil {
		return err
	}
	content, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return safefs.ReplaceFile(dir, manifestFile, content)
}

// A limitedWriter fails once more than its limit has been written to it.
type limitedWriter struct {
	io.Writer
	remaining int64
}

func (w *limitedWriter) Write(data []byte) (int, error) {
	w.remaining -= int64(len(data))
	if w.remaining < 0 {
		return 0, errors.New("the machine's state is larger than its memory")
	}
	return w.Writer.Write(data)
}

var errDamaged = errors.New("it is damaged")

// check returns an error unless the snapshot was saved with the same parts, and with one of the shapes.
func (m manifest) check(parts map[string]string, shapes []Shape) error {
	for name, now := range parts {
		if m.Parts[name] != now {
			return errors.New(name + " has changed")
		}
	}
	if !slices.Contains(shapes, m.Shape) {
		return errors.New("its memory, its CPUs or their accelerator have changed")
	}
	return nil
}

// restore launches the machine from the snapshot, and leaves it paused. Until it is resumed, the machine writes
// nothing to its disk.
func (e *enclosure) restore(ctx context.Context, attempts []bootAttempt) error {
	var saved manifest
	content, err := safefs.ReadFile(os.OpenFile, filepath.Join(e.opts.Box.SnapshotDir(), manifestFile), maxManifest)
	if err != nil || json.Unmarshal(content, &saved) != nil {
		return errDamaged
	}
	parts, err := e.environmentDigests()
	if err != nil {
		return err
	}
	var shapes []Shape
	for _, attempt := range attempts {
		shapes = append(shapes, e.requestedShape.withAccelerator(attempt.accelerator))
	}
	if err := saved.check(parts, shapes); err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(e.opts.Box.SnapshotDir(), memoryFile))
	if err != nil {
		return errDamaged
	}
	defer file.Close()
	// The checksum is computed while the hypervisor reads the file. That is safe, because the machine stays paused
	// until the checksum is verified.
	sum := crc32.NewIEEE()
	sum.Write(saved.Files)
	err = e.launch(ctx, saved.Shape, io.TeeReader(file, sum), saved.Files)
	if _, readErr := bufio.NewReader(file).WriteTo(sum); readErr != nil || sum.Sum32() != saved.Checksum {
		return errDamaged
	}
	e.balloon = saved.Balloon
	return err
}

// removeSnapshot removes the saved machine. A snapshot can be restored only once, because the disk changes as soon as
// the machine runs.
func (e *enclosure) removeSnapshot() error {
	for _, name := range []string{manifestFile, memoryFile} {
		if err := os.Remove(filepath.Join(e.opts.Box.SnapshotDir(), name)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}
