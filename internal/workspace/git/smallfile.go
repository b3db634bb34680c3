package git

import (
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	excludeFile    = "info/exclude"
	attributesFile = "info/attributes"
	sparseFile     = "info/sparse-checkout"
	// maxSmallFile bounds the size of a hook, a message or a patch. maxSmallTotal bounds their total on one side.
	maxSmallFile  = 64 << 20
	maxSmallTotal = 256 << 20
)

// A small file is handled as a single string, called its value: one of these letters, followed by the file's content or
// the symlink's target. The value of a missing file is "".
const (
	plainFile      = "f"
	executableFile = "x"
	linkFile       = "l"
)

// fileIfAny returns the value of a regular file with this content, or of a missing file if content is empty.
func fileIfAny(content string) string {
	if content == "" {
		return ""
	}
	return plainFile + content
}

// fileValue reads the value of a small file. Only hooks are marked as executable.
func fileValue(dir *dirHandle, name string) (string, error) {
	st, err := dir.stat(name)
	if isAbsent(err) {
		return "", nil
	}
	if err == nil && isLinkStat(st) {
		target, err := dir.readlink(name)
		return linkFile + target, err
	}
	data, st, err := dir.readWithStat(name, maxSmallFile)
	switch {
	case isAbsent(err):
		return "", nil
	case err != nil:
		return "", err
	case st.Mode&unix.S_IXUSR != 0 && strings.HasPrefix(name, "hooks/"):
		return executableFile + string(data), nil
	}
	return plainFile + string(data), nil
}

// fileValues reads the values of several small files, up to maxSmallTotal in all.
func fileValues(dir *dirHandle, names []string) (map[string]string, error) {
	values, total := map[string]string{}, 0
	for _, name := range names {
		value, err := fileValue(dir, name)
		if err != nil {
			return nil, err
		}
		total += len(value)
		if total > maxSmallTotal {
			return nil, errorAt(name, safefs.ErrTooLarge)
		}
		values[name] = value
	}
	return values, nil
}

// fileDigest returns a digest of a value, or "" for a missing file.
func fileDigest(value string) string {
	if value == "" {
		return ""
	}
	return digestOf(value)
}

// swapFile is a compare-and-swap on a small file. It returns errBusy if the file no longer has the value old.
func swapFile(dir *dirHandle, name, old, value string) error {
	content := value[min(len(value), 1):] // This drops the letter for the kind of file.
	lock, err := dir.lock(name, content)
	if err != nil {
		return err
	}
	defer func() {
		lock.release()
		// Git treats even an empty directory as an operation in progress.
		if isOperationDir(operationOf(name)) {
			for parent := path.Dir(name); parent != "."; parent = path.Dir(parent) {
				dir.removeIfEmpty(parent)
			}
		}
	}()
	if now, err := fileValue(dir, name); err != nil || now != old {
		return pickError(err, errorAt(name, errBusy))
	}
	if strings.HasPrefix(value, executableFile) {
		return lock.commitExecutable()
	}
	if value != "" && !strings.HasPrefix(value, linkFile) {
		return lock.commit()
	}
	if err := dir.remove(name); err != nil || value == "" {
		return err
	}
	return dir.symlink(value[1:], name)
}

// landFile calls swapFile on the user's side, and records the change in the undo log.
func (p *gitDirPair) landFile(name, old, value string) error {
	return p.log.logAndApply([]change{{changeFile, p.path, name, old, value}}, func() error { return swapFile(p.user.dirHandle, name, old, value) })
}
