package quarantine

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// maxCopy bounds the bytes that are copied for one item. Each file, link or directory adds entryCost to that count.
	maxCopy   int64 = 1 << 20
	entryCost       = 4096
)

var errNotCopied = errors.New("too large, or not a plain file")

// copyAll copies a file, link or directory tree. It subtracts the size from budget, and fails if that runs out.
func copyAll(from *os.Root, source string, to *os.Root, target string, budget *int64) error {
	info, err := from.Lstat(source)
	if err != nil {
		return err
	}
	*budget -= entryCost
	switch {
	case *budget < 0:
		return errNotCopied
	case info.Mode()&fs.ModeSymlink != 0:
		link, err := from.Readlink(source)
		if err != nil {
			return err
		}
		return to.Symlink(link, target)
	case !info.IsDir():
		data, err := readRegular(from, source, *budget)
		if err != nil {
			return err
		}
		*budget -= int64(len(data))
		return createFile(to, target, info.Mode().Perm(), data)
	}
	dir, err := from.OpenFile(source, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(int(maxCopy / entryCost))
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := to.Mkdir(target, info.Mode().Perm()|0o700); err != nil {
		return err
	}
	for _, name := range names {
		if err := copyAll(from, source+"/"+name, to, target+"/"+name, budget); err != nil {
			return err
		}
	}
	return nil
}

// readRegular reads a regular file of at most limit bytes. It does not block on a FIFO.
func readRegular(root *os.Root, name string, limit int64) ([]byte, error) {
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errNotCopied
	}
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, errNotCopied
	}
	return data, err
}

func createFile(root *os.Root, name string, mode fs.FileMode, data []byte) error {
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// renameNoReplace renames a file unless the target exists. On a file system that cannot do that atomically, such as NFS,
// it checks first.
func renameNoReplace(from *os.File, source string, to *os.File, target string) error {
	fromFD, toFD := int(from.Fd()), int(to.Fd())
	err := renameExclusive(fromFD, source, toFD, target)
	if !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOTSUP) {
		return err
	}
	if unix.Fstatat(toFD, target, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW) == nil {
		return fs.ErrExist
	}
	return unix.Renameat(fromFD, source, toFD, target)
}
