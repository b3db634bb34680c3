package image

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/image/layers"
	"github.com/paddock-sandbox/paddock/internal/image/source"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

const (
	maxEntries = 2_000_000
	maxText    = 512 << 20
)

// A job is one fetch.
type job struct {
	*progress
	// dir is the job's alone. What is named scratch there goes with the job, and the rest only with its success.
	dir string
	// A registry sets these two.
	digest   string
	download func() error
	// spool holds a tarball that could not be read in place.
	spool *os.File
}

func (j *job) scratch(name string) string { return filepath.Join(j.dir, "scratch", name) }

func (j *job) readTarball(r io.Reader) (_ *source.Image, err error) {
	if j.spool, err = os.Create(j.scratch("spool")); err != nil {
		return nil, err
	}
	files, err := source.Tarball(r, j.spool, &j.done)
	if err != nil {
		return nil, err
	}
	return source.FromFiles(files)
}

// fetch brings an image into the cache, and has the name lead to it. Fetches of one name wait for each other.
func (c Cache) fetch(ctx context.Context, n name, from origin, afresh bool) (img *Image, err error) {
	j := &job{progress: showProgress(n.full)}
	defer j.stop()
	work, err := c.claim(ctx, key(n.full))
	if err != nil {
		return nil, err
	}
	defer work.Close()
	j.dir = work.Name()
	defer func() {
		if j.spool != nil {
			j.spool.Close()
		}
		// What cannot be removed now is gc's.
		if _ = os.RemoveAll(j.scratch("")); err == nil {
			_ = os.RemoveAll(j.dir)
		} else {
			_ = os.Remove(j.dir)
		}
	}()
	if !afresh {
		if img, err := c.cached(n, from.stamp); !errors.Is(err, fs.ErrNotExist) {
			return img, err
		}
	}
	if err := errors.Join(os.RemoveAll(j.scratch("")), os.Mkdir(j.scratch(""), 0o700), os.MkdirAll(c.path(heldName), 0o700)); err != nil {
		return nil, err
	}
	j.begin("reading", 0)
	found, err := from.read(ctx, j)
	if err != nil {
		return nil, err
	}
	pin := store.Pin{Name: store.Path(n.full), ID: found.ID.String(), Digest: j.digest}
	if img, err = c.hold(pin); errors.Is(err, fs.ErrNotExist) {
		if err = j.unpack(ctx, found); err == nil {
			img, err = c.install(j.scratch("image"), pin)
		}
	}
	if err != nil {
		return nil, err
	}
	if err := writeJSON(c.path(namesName, key(n.full)), label{pin, key(from.stamp)}); err != nil {
		img.Close()
		return nil, err
	}
	return img, nil
}

func (j *job) unpack(ctx context.Context, found *source.Image) error {
	var packed int64
	for _, blob := range found.Blobs {
		packed += blob.Size
	}
	if j.download != nil {
		j.begin("downloading", packed)
		if err := j.download(); err != nil {
			return err
		}
	}
	j.begin("unpacking", packed)
	open := found.Open
	found.Open = func(i int) (io.ReadCloser, error) {
		blob, err := open(i)
		return counted{blob, &j.done, ctx.Err}, err
	}
	dir := j.scratch("image")
	tree, err := layers.New(dir, layers.Limits{Bytes: source.MaxBytes, Entries: maxEntries, Text: maxText})
	if err != nil {
		return err
	}
	if err := found.Each(tree.Apply); err != nil {
		return err
	}
	j.begin("finishing", 0)
	size, err := tree.Finish(runtime.GOOS == "linux")
	if err != nil {
		return err
	}
	c := found.Config.Config
	a := about{Config{c.Env, c.User, c.WorkingDir}, size, time.Now().UTC().Truncate(time.Second)}
	return errors.Join(writeJSON(filepath.Join(dir, aboutName), a), os.Mkdir(filepath.Join(dir, derivedName), 0o700))
}

// install gives a finished image its place. It is locked all along, or gc could take it at once.
func (c Cache) install(dir string, pin store.Pin) (*Image, error) {
	made, err := lock(dir, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer made.Close()
	// Nothing checks an image again, so a power cut must not leave one with empty files.
	if err := flush(made); err != nil {
		return nil, err
	}
	// Another name may have led to the same image meanwhile.
	if err := os.Rename(dir, c.dirOf(pin.ID)); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return c.hold(pin)
}
