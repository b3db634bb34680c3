package source

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// IndexName is the file that an OCI layout starts from.
	IndexName = "index.json"
	// SavedName is the file that docker save's tarball starts from.
	SavedName  = "manifest.json"
	maxMembers = 16384
	maxName    = 1024
)

// Files opens a file of a directory or a tarball, and tells its size.
type Files func(name string) (io.ReadCloser, int64, error)

// Directory reads below root, so no link in it leads out.
func Directory(root *os.Root) Files {
	return func(name string) (io.ReadCloser, int64, error) {
		return safefs.OpenRegular(root.OpenFile, name, MaxBytes)
	}
}

func (f Files) open(name string) (io.ReadCloser, error) {
	r, _, err := f(name)
	return r, err
}

// FromFiles reads what docker save writes, or an OCI layout.
func FromFiles(files Files) (*Image, error) {
	if content, err := ReadDocument(files.open(SavedName)); err == nil {
		return fromSaved(content, files)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	content, err := ReadDocument(files.open(IndexName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notAnImage(errors.New("it has neither " + SavedName + " nor " + IndexName))
	} else if err != nil {
		return nil, err
	}
	return FromManifest(content, func(d v1.Descriptor) (io.ReadCloser, error) {
		return files.open(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))
	})
}

func notAnImage(err error) error {
	return msg.WithHint(err, "give what docker save writes (not docker export), or an OCI layout")
}

func fromSaved(content []byte, files Files) (*Image, error) {
	var saved []struct {
		Config string
		Layers []string
	}
	if err := json.Unmarshal(content, &saved); err != nil || len(saved) == 0 {
		return nil, notAnImage(errors.New("its " + SavedName + " names no image"))
	} else if len(saved) > 1 {
		return nil, errSeveral()
	}
	config, err := ReadDocument(files.open(saved[0].Config))
	if err != nil {
		return nil, err
	}
	names := saved[0].Layers
	blobs := make([]v1.Descriptor, min(len(names), maxLayers+1))
	for i := range blobs {
		var layer io.ReadCloser
		if layer, blobs[i].Size, err = files(names[i]); err != nil {
			return nil, err
		}
		layer.Close()
	}
	return newImage(config, blobs, func(i int) (io.ReadCloser, error) { return files.open(names[i]) })
}

// Tarball reads a tar's members where they lie. One that is compressed, or not a file, is first copied to spool.
func Tarball(r io.Reader, spool *os.File, count io.Writer) (Files, error) {
	start := make([]byte, len(zstdMagic))
	if file, ok := r.(io.ReaderAt); ok {
		if n, _ := file.ReadAt(start, 0); !compressed(start[:n]) {
			return index(file)
		}
	}
	plain, err := decompress(io.TeeReader(r, count))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	if n, err := io.Copy(spool, io.LimitReader(plain, MaxBytes+1)); err != nil {
		return nil, err
	} else if n > MaxBytes {
		return nil, fmt.Errorf("it is over %d GiB", MaxBytes>>30)
	}
	return index(spool)
}

type member struct {
	offset, size int64
	// same names the member that a link stands for. docker save uses one for a layer that occurs twice.
	same string
}

func index(file io.ReaderAt) (Files, error) {
	members := map[string]member{}
	whole := io.NewSectionReader(file, 0, MaxBytes)
	archive := tar.NewReader(whole)
	for n := 0; ; n++ {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, notAnImage(fmt.Errorf("it is not a whole tar file: %w", err))
		} else if n == maxMembers || len(h.Name)+len(h.Linkname) > maxName {
			return nil, notAnImage(errors.New("it holds too many files, or too long a name"))
		}
		offset, _ := whole.Seek(0, io.SeekCurrent) // that cannot fail
		switch name := path.Join("/", h.Name); h.Typeflag {
		case tar.TypeReg:
			members[name] = member{offset: offset, size: h.Size}
		case tar.TypeSymlink:
			members[name] = member{same: path.Join(path.Dir(name), h.Linkname)}
		case tar.TypeLink:
			members[name] = member{same: path.Join("/", h.Linkname)}
		}
	}
	return func(name string) (io.ReadCloser, int64, error) {
		m, ok := members[path.Join("/", name)]
		if m.same != "" {
			m, ok = members[m.same]
		}
		if !ok || m.same != "" {
			return nil, 0, fmt.Errorf("%q: %w", msg.Clip(name), fs.ErrNotExist)
		}
		return io.NopCloser(io.NewSectionReader(file, m.offset, m.size)), m.size, nil
	}, nil
}
