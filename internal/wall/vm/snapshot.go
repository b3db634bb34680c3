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

// The files of a snapshot. The manifest is written last, and removed before the machine runs again.
const (
	manifestFile = "machine.json"
	memoryFile   = "memory"
	// maxManifest leaves room for the file server's state.
	maxManifest = 512 << 20
	// maxDevices bounds what a hypervisor saves beyond the memory and a header for each page.
	maxDevices = 256 << 20
)

// A manifest says what a saved machine needs to go on. Its format changes only with machine.Version, which the record has.
type manifest struct {
	Shape Shape `json:"shape"`
	// Parts has a digest of each thing that must be as it was, by its name for the user.
	Parts    map[string]string `json:"parts"`
	Checksum uint32            `json:"checksum"`
	Balloon  int64             `json:"balloon"`
	// Files is the file server's.
	Files []byte `json:"files"`
}

// fit describes the surroundings of a machine. Its kernel and its guest are in its memory, so they can be upgraded.
func (e *enclosure) fit() (map[string]string, error) {
	disk, err := e.disk.Stat()
	if err != nil {
		return nil, err
	}
	var shared []string
	for _, m := range e.setup.Mounts {
		switch {
		case m.Kind != layout.Bind:
		case m.Private:
			// Of a sandbox's copies of the workspace, only one is in step with the machine's.
			shared = append(shared, fmt.Sprintf("%q %t %q", m.Target, m.Writable, m.Source))
		case !m.Optional || host.Within(layout.RunDir, m.Target): // git needs each store of objects that is lent there
			shared = append(shared, fmt.Sprintf("%q %t", m.Target, m.Writable))
		}
	}
	slices.Sort(shared)
	return map[string]string{
		"the hypervisor": digest(e.hypervisor.ID()), "the image": digest(e.imageID), "the disk": digest(host.Stamp("", disk)),
		"the kernel": digest(e.site.Spec.Machine.Kernel), "what is shared": digest(shared...),
	}, nil
}

// Protocol is part of wall.Machine.
func (*enclosure) Protocol() int { return machine.Version }

// Woken is part of wall.Machine.
func (e *enclosure) Woken() bool { return e.woken }

// Save is part of wall.Machine.
func (e *enclosure) Save(ctx context.Context) (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	// Should the snapshot be lost, the disk and the shares have all that was written so far.
	if err := e.control.Flush(bootPatience); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bootPatience)
	defer cancel()
	m := manifest{Shape: e.shape, Balloon: e.balloon}
	if m.Files, err = e.files.Save(ctx); err == nil {
		if err = e.machine.Pause(); err == nil {
			err = e.write(m)
		}
	}
	if e.paused = err == nil; err != nil {
		os.Remove(filepath.Join(e.site.Box.Snapshot(), memoryFile))
		e.files.Continue()
		return msg.WithHint(errors.Join(err, e.machine.Resume()), "check that "+e.site.Box.Dir+" is on a disk with room; the sandbox runs on")
	}
	return nil
}

func (e *enclosure) write(m manifest) error {
	if err := os.MkdirAll(e.site.Box.Snapshot(), 0o700); err != nil {
		return err
	}
	dir, err := os.OpenRoot(e.site.Box.Snapshot())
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
	sum.Write(m.Files)
	if err := e.machine.Save(&bounded{io.MultiWriter(file, sum), e.shape.Memory + e.shape.Memory/256 + maxDevices}); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), e.disk.Sync()); err != nil {
		return err
	}
	m.Checksum = sum.Sum32()
	if m.Parts, err = e.fit(); err != nil {
		return err
	}
	content, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return safefs.ReplaceFile(dir, manifestFile, content)
}

// bounded fails once it has been given more than room.
type bounded struct {
	io.Writer
	room int64
}

func (b *bounded) Write(data []byte) (int, error) {
	if b.room -= int64(len(data)); b.room < 0 {
		return 0, errors.New("the machine's state is larger than its memory")
	}
	return b.Writer.Write(data)
}

var errDamaged = errors.New("it is damaged")

// check returns why a saved machine cannot go on as one of these.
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

// restore brings the saved machine back, paused. Up to here it has written nothing to its disk.
func (e *enclosure) restore(ctx context.Context, tries []attempt) error {
	var m manifest
	content, err := safefs.ReadFile(os.OpenFile, filepath.Join(e.site.Box.Snapshot(), manifestFile), maxManifest)
	if err != nil || json.Unmarshal(content, &m) != nil {
		return errDamaged
	}
	parts, err := e.fit()
	if err != nil {
		return err
	}
	var shapes []Shape
	for _, try := range tries {
		shapes = append(shapes, e.asked.with(try.accelerator))
	}
	if err := m.check(parts, shapes); err != nil {
		return err
	}
	file, err := os.Open(filepath.Join(e.site.Box.Snapshot(), memoryFile))
	if err != nil {
		return errDamaged
	}
	defer file.Close()
	// The hypervisor reads while the sum is taken, and runs nothing until that is known to be right.
	sum := crc32.NewIEEE()
	sum.Write(m.Files)
	err = e.launch(ctx, m.Shape, io.TeeReader(file, sum), m.Files)
	if _, readErr := bufio.NewReader(file).WriteTo(sum); readErr != nil || sum.Sum32() != m.Checksum {
		return errDamaged
	}
	e.balloon = m.Balloon
	return err
}

// forget removes the saved machine, which is good for one restoring: after that its disk has moved on.
func (e *enclosure) forget() error {
	for _, name := range []string{manifestFile, memoryFile} {
		if err := os.Remove(filepath.Join(e.site.Box.Snapshot(), name)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}
