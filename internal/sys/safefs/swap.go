package safefs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

const tempPrefix = ".paddock-tmp-"

// TempName returns a name for a file that is on its way, where it cannot wait outside the tree.
func TempName() string { return tempPrefix + rand.Text()[:12] }

// IsTempName reports whether TempName could have returned name.
func IsTempName(name string) bool {
	return len(name) == len(tempPrefix)+12 && strings.HasPrefix(name, tempPrefix)
}

// A Spot is a name in a directory.
type Spot struct {
	Dir  *Dir
	Name string
}

// Discard removes what is at the spot, if anything is.
func (s Spot) Discard() { _ = s.Dir.Remove(s.Name) }

// Stage writes c at spare, from where it is to go into d. Where it can, it gives the file what it would have
// inherited in d: the group, the access lists and the security label.
func (d *Dir) Stage(c *Content, spare Spot) error {
	if !c.IsLink() {
		done, err := d.stageUnnamed(c, spare)
		if done || err != nil {
			return err
		}
	}
	return spare.Dir.Write(spare.Name, c)
}

// Expected describes what a caller is about to displace.
type Expected struct {
	Info
	// EvenIfOpen displaces a file that a program has open for writing, whose later writes then go to the displaced file.
	EvenIfOpen bool
}

// Swap puts the file at spare in the place of what is expected, which may be nothing, and leaves that at spare.
// If someone has changed or replaced it meanwhile, or is writing it, everything stays as it was and the error is ErrChanged.
func (d *Dir) Swap(name string, expected Expected, spare Spot) error {
	if !expected.Exists() {
		return changedIf(spare.Dir.Rename(spare.Name, d, name), fs.ErrExist)
	}
	if !(Spot{d, name}).holds(expected) {
		return ErrChanged
	}
	err := exchange(spare.Dir.fd, spare.Name, d.fd, name)
	if isUnsupported(err) {
		return d.swapInSteps(name, expected, spare)
	} else if err != nil {
		return changedIf(err, fs.ErrNotExist)
	}
	// Only now can nobody reach the old file by its name, so only now is the comparison final.
	if spare.holds(expected) {
		return nil
	}
	if err := exchange(spare.Dir.fd, spare.Name, d.fd, name); err != nil {
		return nil // the name was removed just now; what was displaced is at spare, as after any swap
	}
	return ErrChanged
}

// swapInSteps leaves the name empty for a moment.
func (d *Dir) swapInSteps(name string, expected Expected, spare Spot) error {
	old := Spot{spare.Dir, TempName()}
	if err := d.Take(name, expected, old); err != nil {
		return err
	}
	err := spare.Dir.Rename(spare.Name, d, name)
	if err != nil && old.Dir.Rename(old.Name, d, name) == nil {
		return err
	}
	spare.Discard()
	return old.Dir.Rename(old.Name, spare.Dir, spare.Name)
}

// Take moves what expected describes to spare, which must be free. It fails with ErrChanged as Swap does.
func (d *Dir) Take(name string, expected Expected, spare Spot) error {
	if !(Spot{d, name}).holds(expected) {
		return ErrChanged
	}
	if err := d.Rename(name, spare.Dir, spare.Name); err != nil {
		return changedIf(err, fs.ErrNotExist)
	}
	if spare.holds(expected) || spare.Dir.Rename(spare.Name, d, name) != nil {
		return nil
	}
	return ErrChanged
}

func (s Spot) holds(expected Expected) bool {
	if expected.IsRegular() && !expected.EvenIfOpen && s.Dir.IsBeingWritten(s.Name) {
		return false
	}
	found, err := s.Dir.Stat(s.Name)
	return err == nil && found.Untouched(expected.Info)
}

func changedIf(err, cause error) error {
	if errors.Is(err, cause) {
		return ErrChanged
	}
	return err
}

// IsBeingWritten reports whether a program has the regular file open for writing. Where the system cannot say, none has.
func (d *Dir) IsBeingWritten(name string) bool {
	fd, err := OpenAt(d.fd, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return hasWriter(fd)
}

// Chown gives a name to another owner.
func (d *Dir) Chown(name string, uid, gid uint32) error {
	return unix.Fchownat(d.fd, name, int(uid), int(gid), unix.AT_SYMLINK_NOFOLLOW)
}
