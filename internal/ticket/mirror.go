package ticket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/paddock-sandbox/paddock/internal/host"
)

// These bound what is read of a folder's .git. It holds only what the ticket has added.
const (
	maxMirrorBytes = 16 << 30
	maxMirrorFiles = 1_000_000
	maxMirrorDepth = 32
)

// mirror copies the data of a folder's .git into a repository at dir, and returns that, with the folder as its work tree.
// Only plain files are taken, and none that names a program or another place: no config, hook, alternate or link.
func mirror(ctx context.Context, h host.Host, r Repo, dir string) (repository, error) {
	from, err := openGitDir(r)
	if err != nil {
		return repository{}, err
	}
	defer from.Close()
	g := repository{host: h, dir: dir}
	if err := borrow(ctx, g, r); err != nil {
		return repository{}, err
	}
	c := copier{from: from, to: dir, wanted: isData}
	g.tree = r.Worktree
	return g, c.dir(".")
}

func isData(name string, isDir bool) bool {
	switch top, rest, _ := strings.Cut(name, "/"); top {
	case "refs":
		return !strings.HasSuffix(name, ".lock")
	case "objects":
		if file, ok := strings.CutPrefix(rest, "pack/"); ok {
			return !isDir && (strings.HasSuffix(file, ".pack") || strings.HasSuffix(file, ".idx"))
		}
		return rest == "pack" || strings.Trim(rest, "0123456789abcdef/") == ""
	case "info":
		return rest == "" || rest == "exclude"
	default:
		return !isDir && (top == "HEAD" || top == "index" || top == "packed-refs" || strings.HasPrefix(top, "sharedindex."))
	}
}

// openGitDir opens a folder's .git, with no link on the way.
func openGitDir(r Repo) (*os.Root, error) {
	top, err := os.OpenRoot(filepath.Dir(r.Worktree))
	if err != nil {
		return nil, err
	}
	defer top.Close()
	name := filepath.Base(r.Worktree)
	for _, dir := range []string{name, name + "/.git"} {
		if info, err := top.Lstat(dir); err != nil {
			return nil, err
		} else if !info.IsDir() {
			return nil, fmt.Errorf("%s is no longer a directory", filepath.Join(top.Name(), dir))
		}
	}
	// The suffix makes the open fail on a FIFO, where it would block.
	return top.OpenRoot(name + "/.git/.")
}

// borrow makes g an empty repository that can read the objects of the user's, and ignores what that does.
func borrow(ctx context.Context, g repository, r Repo) error {
	format, err := Git(ctx, g.host, r, "rev-parse", "--show-object-format")
	if err != nil {
		return err
	}
	if _, err := g.run(ctx, "init", "--quiet", "--template=", "--object-format="+format); err != nil {
		return err
	}
	if err := os.WriteFile(g.dir+"/objects/info/alternates", []byte(r.GitDir+"/objects\n"), 0o644); err != nil {
		return err
	}
	return copyOwn(r, g.dir, func(name string, _ bool) bool { return name == "shallow" || name == "info" || name == "info/exclude" })
}

// copyOwn copies files from the user's git directory, which a sandbox in the checkout may have written.
func copyOwn(r Repo, to string, wanted func(name string, isDir bool) bool) error {
	from, err := os.OpenRoot(r.GitDir)
	if err != nil {
		return err
	}
	defer from.Close()
	return (&copier{from: from, to: to, wanted: wanted}).dir(".")
}

// A copier copies plain files out of a hostile tree, into one that no sandbox can reach.
type copier struct {
	from         *os.Root
	to           string
	wanted       func(name string, isDir bool) bool
	files, bytes int64
}

func (c *copier) dir(name string) error {
	if strings.Count(name, "/") > maxMirrorDepth {
		return errors.New("its .git is nested too deeply")
	}
	dir, err := c.from.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(maxMirrorFiles + 1)
	if c.files += int64(len(entries)); c.files > maxMirrorFiles {
		return fmt.Errorf("its .git holds over %d files", maxMirrorFiles)
	} else if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if err := os.MkdirAll(filepath.Join(c.to, name), 0o755); err != nil {
		return err
	}
	// Objects go last: git writes them before the refs that name them.
	for _, objects := range []bool{false, true} {
		for _, entry := range entries {
			var err error
			switch path := filepath.Join(name, entry.Name()); {
			case (path == "objects") != objects || !c.wanted(path, entry.IsDir()):
			case entry.IsDir():
				err = c.dir(path)
			case entry.Type().IsRegular():
				err = c.file(path)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

func (c *copier) file(name string) error {
	in, err := c.from.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	if c.bytes += min(info.Size(), maxMirrorBytes+1); c.bytes > maxMirrorBytes {
		return fmt.Errorf("its .git holds over %d GiB", maxMirrorBytes>>30)
	}
	out, err := os.OpenFile(filepath.Join(c.to, name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, io.LimitReader(in, info.Size()))
	// By an index's time, git knows which of the times in it to believe.
	return errors.Join(err, out.Close(), os.Chtimes(out.Name(), info.ModTime(), info.ModTime()))
}
