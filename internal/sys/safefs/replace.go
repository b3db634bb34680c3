package safefs

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

// ReplaceFile atomically writes a file below root, creating its parents. It syncs the content to disk before the
// rename.
func ReplaceFile(root *os.Root, name string, content []byte) error {
	return replaceFile(root, name, content, (*os.File).Sync)
}

// WriteCache is like ReplaceFile, but does not sync. It is for paddock's own files that can be recreated.
func WriteCache[T string | []byte](path string, content T) error {
	dir, name := filepath.Split(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	return replaceFile(root, name, []byte(content), func(*os.File) error { return nil })
}

func replaceFile(root *os.Root, name string, content []byte, flush func(*os.File) error) error {
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	// A sandbox may have left anything at the file's own name, but it cannot guess this one.
	tempName := name + ".new-" + rand.Text()[:8]
	file, err := root.OpenFile(tempName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, flush(file), file.Close()); err == nil {
		err = root.Rename(tempName, name)
	}
	if err != nil {
		_ = root.Remove(tempName) // The first error is the one to report.
	}
	return err
}
