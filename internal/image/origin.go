package image

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/image/registry"
	"github.com/paddock-sandbox/paddock/internal/image/source"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// An origin is where an image comes from.
type origin struct {
	// stamp changes when the image there does. It is empty where that cannot be told cheaply.
	stamp string
	// read finds the image, but may leave its layers to the job's download.
	read  func(context.Context, *job) (*source.Image, error)
	close func()
}

func (c Cache) origin(ctx context.Context, n name) (origin, error) {
	switch n.kind {
	case byPath:
		return pathOrigin(c.Host, n.full)
	case byEngine:
		client, err := dockerapi.Connect(ctx, c.Host)
		if err != nil {
			// The copy in the cache will do.
			return origin{read: func(context.Context, *job) (*source.Image, error) { return nil, err }, close: func() {}}, nil
		}
		o, err := engineOrigin(ctx, client, n.full[len(enginePrefix):])
		if o.close = client.Close; err != nil {
			client.Close()
		}
		return o, err
	}
	return origin{close: func() {}, read: func(ctx context.Context, j *job) (*source.Image, error) {
		client, err := registry.New(c.Host, n.remote)
		if err != nil {
			return nil, err
		}
		img, digest, err := client.Image(ctx)
		j.digest, j.download = digest.String(), func() error { return client.Download(ctx, img, j.dir, &j.done) }
		return img, err
	}}, nil
}

func engineOrigin(ctx context.Context, client *dockerapi.Client, name string) (origin, error) {
	found, err := client.Image(ctx, name)
	if err != nil {
		return origin{}, msg.WithHint(err, "docker image ls shows what the engine has")
	}
	return origin{stamp: found.ID, read: func(ctx context.Context, j *job) (*source.Image, error) {
		saved, err := client.Save(ctx, found.ID)
		if err != nil {
			return nil, err
		}
		defer saved.Close()
		return j.readTarball(saved)
	}}, nil
}

func pathOrigin(h host.Host, path string) (o origin, err error) {
	defer func() {
		if err != nil && msg.Hint(err) == "" {
			err = msg.WithHint(err, "name a tarball of docker save, or the directory of an OCI layout")
		}
	}()
	parent, name, err := approach(h, path)
	if err != nil {
		return o, err
	}
	defer parent.Close()
	info, err := parent.Stat(name)
	if err != nil {
		return o, err
	}
	if !info.IsDir() {
		file, _, err := safefs.OpenRegular(parent.OpenFile, name, source.MaxBytes)
		if err != nil {
			return o, err
		}
		return origin{host.Stamp(path, info), func(_ context.Context, j *job) (*source.Image, error) { return j.readTarball(file) }, func() { file.Close() }}, nil
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return o, err
	}
	stamps := []string{host.Stamp(path, info)}
	for _, top := range []string{source.SavedName, source.IndexName} {
		if info, err := root.Stat(top); err == nil {
			stamps = append(stamps, host.Stamp(top, info))
		}
	}
	read := func(context.Context, *job) (*source.Image, error) { return source.FromFiles(source.Directory(root)) }
	return origin{strings.Join(stamps, ""), read, func() { root.Close() }}, nil
}

// approach returns a root that holds path, and its name there. In a tree that a sandbox can write, the root is that tree:
// a link made inside could otherwise bring any of the user's images in.
func approach(h host.Host, path string) (root *os.Root, name string, err error) {
	var below string
	resolved, _, err := h.Resolve(path)
	for errors.Is(err, host.ErrUntrusted) {
		below, path = filepath.Join(filepath.Base(path), below), filepath.Dir(path)
		resolved, _, err = h.Resolve(path)
	}
	if err != nil {
		return nil, "", err
	} else if below != "" {
		top, rest, nested := strings.Cut(below, "/")
		if resolved = filepath.Join(resolved, top); h.Trusts(resolved) {
			return nil, "", msg.WithHint(errors.New("a link leads into a directory that a sandbox can write"), "give the path that the link leads to")
		} else if nested {
			root, err = os.OpenRoot(resolved)
			return root, rest, err
		}
	}
	root, err = os.OpenRoot(filepath.Dir(resolved))
	return root, filepath.Base(resolved), err
}
