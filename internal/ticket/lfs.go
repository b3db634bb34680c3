package ticket

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

const lfsObjects = "lfs/objects"

// bringLarge gives the user's repository the Git LFS objects that only the folder has, by way of the directory scratch.
// A commit holds just their hashes, so it would be worthless without them.
func bringLarge(r Repo, scratch string) error {
	from, err := openGitDir(r)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(r.GitDir)
	if err != nil {
		return err
	}
	defer to.Close()
	var names []string
	c := copier{from: from, to: scratch, wanted: func(name string, isDir bool) bool {
		if isDir {
			return name == "lfs" || strings.HasPrefix(name, lfsObjects)
		} else if _, err := to.Lstat(name); err == nil || !strings.HasPrefix(name, lfsObjects) {
			return false
		}
		names = append(names, name)
		return true
	}}
	if err := c.dir("."); err != nil {
		return err
	}
	for _, name := range names {
		if err := keepLarge(filepath.Join(scratch, name), name, to); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// keepLarge stores the copy at path under name, if that is the name which its content gives it.
func keepLarge(path, name string, to *os.Root) error {
	in, err := os.Open(path)
	if err != nil {
		return err
	}
	defer in.Close()
	temp := lfsObjects + "/.paddock-" + filepath.Base(name)
	hash := sha256.New()
	if _, err := io.Copy(hash, in); err != nil {
		return err
	} else if sum := hex.EncodeToString(hash.Sum(nil)); name != filepath.Join(lfsObjects, sum[:2], sum[2:4], sum) {
		return nil
	}
	if err := to.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	_ = to.Remove(temp) // the open reports one that stays
	out, err := to.OpenFile(temp, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if _, err = in.Seek(0, io.SeekStart); err == nil {
		_, err = io.Copy(out, in)
	}
	if err := errors.Join(err, out.Close()); err != nil {
		return err
	}
	return to.Rename(temp, name)
}
