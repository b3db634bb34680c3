package binary

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	loaderName = "ld.so"
	// unused is how long a copy is kept after the last start from it.
	unused = 30 * 24 * time.Hour
)

// carry returns a copy of the running program that loads nothing but copies of its own libraries.
func carry(self string, program *elf.File, cacheDir string) (Guest, error) {
	libraries, err := loaded(self, program)
	if err != nil {
		return Guest{}, err
	}
	key := sha256.New()
	for _, path := range append(slices.Sorted(maps.Values(libraries)), self) {
		info, err := os.Stat(path)
		if err != nil {
			return Guest{}, err
		}
		key.Write([]byte(host.Stamp(path, info)))
	}
	dir := filepath.Join(cacheDir, hex.EncodeToString(key.Sum(nil)[:12]))
	guest, now := Guest{Path: filepath.Join(dir, "paddock"), Libraries: filepath.Join(dir, "lib")}, time.Now()
	if os.Chtimes(dir, now, now) == nil {
		return guest, nil
	}
	if err := os.MkdirAll(cacheDir, 0o700); err != nil {
		return Guest{}, err
	}
	prune(cacheDir, now.Add(-unused))
	fresh, err := os.MkdirTemp(cacheDir, "new")
	if err != nil {
		return Guest{}, err
	}
	defer os.RemoveAll(fresh)
	if err := fill(fresh, self, libraries); err != nil {
		return Guest{}, err
	}
	if err := os.Rename(fresh, dir); err != nil && !os.IsExist(err) {
		return Guest{}, err
	}
	return guest, nil
}

// loaded returns the paths of this process's loader and libraries, by the names that they are asked for.
func loaded(self string, program *elf.File) (map[string]string, error) {
	interpreter, err := io.ReadAll(segment(program, elf.PT_INTERP).Open())
	if err != nil {
		return nil, err
	}
	loader, err := filepath.EvalSymlinks(strings.TrimRight(string(interpreter), "\x00"))
	if err != nil {
		return nil, err
	}
	mappings, err := os.ReadFile("/proc/self/maps")
	if err != nil {
		return nil, err
	}
	libraries := map[string]string{loaderName: loader}
	for line := range strings.Lines(string(mappings)) {
		fields, path, ok := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if path = "/" + strings.TrimSuffix(path, " (deleted)"); !ok || !strings.Contains(fields, " r-x") || path == self || path == loader {
			continue
		}
		library, err := elf.Open(path)
		if err != nil {
			return nil, err
		}
		names, err := library.DynString(elf.DT_SONAME)
		if err := errors.Join(err, library.Close()); err != nil {
			return nil, err
		}
		libraries[filepath.Base(append(names, path)[0])] = path
	}
	return libraries, nil
}

func fill(dir, self string, libraries map[string]string) error {
	lib := filepath.Join(dir, "lib")
	// The guest may run under another id than the user's, whatever the umask.
	if err := errors.Join(os.Mkdir(lib, 0o755), os.Chmod(lib, 0o755)); err != nil {
		return err
	}
	for name, path := range libraries {
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if name == loaderName {
			// An image's list of libraries for every program must not reach into the guest. Nothing can be below /dev/null.
			content = bytes.ReplaceAll(content, []byte("/etc/ld.so.preload\x00"), []byte("/dev/null/.preload\x00"))
		}
		if err := writeProgram(filepath.Join(lib, name), content); err != nil {
			return err
		}
	}
	content, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	if content, err = relink(content, Loader(LibraryDir), "$ORIGIN/lib:"+LibraryDir); err != nil {
		return err
	}
	return writeProgram(filepath.Join(dir, "paddock"), content)
}

func writeProgram(path string, content []byte) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	return errors.Join(err, file.Chmod(0o755), file.Sync(), file.Close())
}

// prune is only housekeeping, so it reports nothing.
func prune(dir string, before time.Time) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.ModTime().Before(before) {
			_ = os.RemoveAll(filepath.Join(dir, entry.Name()))
		}
	}
}
