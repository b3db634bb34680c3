package workspace

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/regular"
)

// Masks reports whether the patterns ask for a mask on name, a path from Root, at whatever depth.
// It does not look at the masks of the directories above.
func (w Workspace) Masks(name string) bool {
	if len(w.Guards.Mask) == 0 && name[strings.LastIndexByte(name, '/')+1] != '.' {
		return false
	}
	path := w.Root + "/" + name
	if w.asked(path) != layout.Mask && classify(path) != layout.Mask {
		return false
	}
	for ; host.Within(w.Root, path); path = filepath.Dir(path) {
		if w.matching(w.Guards.Expose, path) != "" {
			return false
		}
	}
	return true
}

// Tracked calls visit with each name in a git index, for as long as it can be read. config is the repository's.
func Tracked(index io.Reader, config string, visit func(name []byte)) {
	size := sha1.Size
	if lastValue(parseConfig(config), "extensions.objectformat") == "sha256" {
		size = sha256.Size
	}
	readIndex(io.LimitReader(index, maxIndex), size, func(e indexEntry) bool { visit(e.name); return true })
}

// UserIgnores returns the user's global ignore rules. It does not run git, and follows no include.
func UserIgnores(h host.Host) string {
	read := func(path string) string {
		path, _, err := h.Resolve(path)
		if err != nil {
			return ""
		}
		data, _ := regular.Read(os.OpenFile, path, maxFile)
		return string(data)
	}
	dir := cmp.Or(h.Getenv("XDG_CONFIG_HOME"), h.Home+"/.config") + "/git"
	file := dir + "/ignore"
	for _, config := range []string{dir + "/config", h.Home + "/.gitconfig"} {
		file = cmp.Or(lastValue(parseConfig(read(config)), "core.excludesfile"), file)
	}
	if rest, ok := strings.CutPrefix(file, "~/"); ok {
		file = h.Home + "/" + rest
	}
	if !filepath.IsAbs(file) {
		return ""
	}
	return read(file)
}

// Staged returns a digest of what a git index holds, which leaves out the time stamps that any `git status` may renew.
func Staged(index io.ReaderAt) (digest [sha256.Size]byte, ok bool) {
	for _, size := range []int{sha1.Size, sha256.Size} {
		sum := sha256.New()
		whole := readIndex(io.NewSectionReader(index, 0, maxIndex), size, func(e indexEntry) bool {
			for _, field := range [][]byte{e.mode, e.flags, e.hash, e.name, {0}} {
				sum.Write(field)
			}
			return true
		})
		if whole {
			return [sha256.Size]byte(sum.Sum(nil)), true
		}
	}
	return digest, false
}
