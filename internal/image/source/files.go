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
	// IndexName is the entry point of an OCI layout.
	IndexName = "index.json"
	// SavedName is the entry point of a tarball from `docker save`.
	SavedName  = "manifest.json"
	maxMembers = 16384
	maxName    = 1024
)

// Files opens a file in a directory or a tarball, and also returns its size.
type Files func(name string) (io.ReadCloser, int64, error)

// Directory returns the Files below root. No symlink can lead out of root.
func Directory(root *os.Root) Files {
	return func(name string) (io.ReadCloser, int64, error) {
		return safefs.OpenRegular(root.OpenFile, name, MaxBytes)
	}
}

func (f Files) open(name string) (io.ReadCloser, error) {
	r, _, err := f(name)
	return r, err
}

// FromFiles reads the output of `docker save`, or an OCI layout.
func FromFiles(files Files) (*Image, error) {
	content, err := ReadDocument(files.open(SavedName))
	if err == nil {
		return fromSaved(content, files)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	content, err = ReadDocument(files.open(IndexName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notAnImage(errors.New("it has neither " + SavedName + " nor " + IndexName))
	}
	if err != nil {
		return nil, err
	}
	return FromManifest(content, func(d v1.Descriptor) (io.ReadCloser, error) {
		return files.open(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))
	})
}

func notAnImage(err error) error {
	return msg.WithHint(err, "give what docker save writes (not docker export), or an OCI layout")
}

// fromSaved reads the output of `docker save`, given the content of its manifest.json.
func fromSaved(content []byte, files Files) (*Image, error) {
	var saved []struct {
		Config string
		Layers []string
	}
	if err := json.Unmarshal(content, &saved); err != nil || len(saved) == 0 {
		return nil, notAnImage(errors.New("its " + SavedName + " names no image"))
	}
	if len(saved) > 1 {
		return nil, errSeveral()
	}
	config, err := ReadDocument(files.open(saved[0].Config))
	if err != nil {
		return nil, err
	}
	names := saved[0].Layers
	blobs := make([]v1.Descriptor, min(len(names), maxLayers+1))
	for i := range blobs {
		layer, size, err := files(names[i])
		if err != nil {
			return nil, err
		}
		layer.Close()
		blobs[i].Size = size
	}
	return newImage(config, blobs, func(i int) (io.ReadCloser, error) { return files.open(names[i]) })
}

// Tarball returns the Files in a tar archive, which are read in place. An archive that is compressed, or that does not
// allow random access, is first copied to spool. The bytes read for that copy are also written to count.
func Tarball(r io.Reader, spool *os.File, count io.Writer) (Files, error) {
	start := make([]byte, len(zstdMagic))
	if file, ok := r.(io.ReaderAt); ok {
		if n, _ := file.ReadAt(start, 0); !isCompressed(start[:n]) {
			return indexTar(file)
		}
	}
	plain, err := decompress(io.TeeReader(r, count))
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	n, err := io.Copy(spool, io.LimitReader(plain, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if n > MaxBytes {
		return nil, fmt.Errorf("it is over %d GiB", MaxBytes>>30)
	}
	return indexTar(spool)
}

// A member is the position of one file in a tar archive.
type member struct {
	offset, size int64
	// linkTo names the member that a link points to. `docker save` uses a link for a layer that occurs twice.
	linkTo string
}

// indexTar reads the headers of an uncompressed tar archive. The resulting Files follow at most one link.
func indexTar(file io.ReaderAt) (Files, error) {
	members := map[string]member{}
	whole := io.NewSectionReader(file, 0, MaxBytes)
	archive := tar.NewReader(whole)
	for count := 0; ; count++ {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, notAnImage(fmt.Errorf("it is not a whole tar file: %w", err))
		}
		if count == maxMembers || len(header.Name)+len(header.Linkname) > maxName {
			return nil, notAnImage(errors.New("it holds too many files, or too long a name"))
		}
		offset, _ := whole.Seek(0, io.SeekCurrent) // This cannot fail.
		name := path.Join("/", header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			members[name] = member{offset: offset, size: header.Size}
		case tar.TypeSymlink:
			members[name] = member{linkTo: path.Join(path.Dir(name), header.Linkname)}
		case tar.TypeLink:
			members[name] = member{linkTo: path.Join("/", header.Linkname)}
		}
	}
	return func(name string) (io.ReadCloser, int64, error) {
		m, ok := members[path.Join("/", name)]
		if m.linkTo != "" {
			m, ok = members[m.linkTo]
		}
		if !ok || m.linkTo != "" {
			return nil, 0, fmt.Errorf("%q: %w", msg.Clip(name), fs.ErrNotExist)
		}
		return io.NopCloser(io.NewSectionReader(file, m.offset, m.size)), m.size, nil
	}, nil
}
