// Package image keeps OCI images unpacked in the user's cache, where all sandboxes share them.
//
// Start with a Cache. An image is known by its ID, the digest of its config; a name leads to an ID until it is pulled
// again, and within a sandbox until that is destroyed.
package image

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/image/layers"
	"github.com/paddock-sandbox/paddock/internal/image/source"
)

// An Image is in the cache, and stays there until it is closed. Whoever made it chose its content and its Config.
type Image struct {
	// ID is "sha256:" and the digest of the config.
	ID string
	// Name is what it was opened by, spelled in full. Digest is the manifest's, if it came from a registry.
	Name, Digest string
	Config       Config
	// Root is the file system, which must not be written. It is all the user's, and has no device and nothing setuid.
	// Only Linux has it.
	Root string

	hold *os.File
}

// Config is what an image asks of those who run it.
type Config struct {
	Env        []string `json:"env,omitempty"`
	User       string   `json:"user,omitempty"`
	WorkingDir string   `json:"working_dir,omitempty"`
}

// Close lets gc have the image, unless a sandbox's record names it.
func (img *Image) Close() error { return img.hold.Close() }

// Derived returns a path for something that is made from the image, and is removed with it. Its directory exists.
func (img *Image) Derived(name string) string {
	return filepath.Join(img.hold.Name(), derivedName, name)
}

// Tar streams the file system with its true owners, modes and capabilities. See layers.WriteTar for the order.
func (img *Image) Tar() io.ReadCloser { return stream(img.writeTar) }

func (img *Image) writeTar(w io.Writer) error { return layers.WriteTar(img.hold.Name(), w) }

func stream(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}

// EngineName is what an engine calls the image once it has loaded Archive.
func (img *Image) EngineName() string { return engineName(img.ID) }

func engineName(id string) string {
	return "localhost/paddock-image:" + strings.TrimPrefix(id, idPrefix)
}

// Archive streams the image as docker save would. It has one layer and only the variables of Config, so its ID is another.
func (img *Image) Archive() io.ReadCloser { return stream(img.writeArchive) }

func (img *Image) writeArchive(w io.Writer) error {
	if err := os.WriteFile(img.Derived(archivedName), nil, 0o600); err != nil {
		return err
	}
	sum := sha256.New()
	var size counter
	if err := img.writeTar(io.MultiWriter(sum, &size)); err != nil {
		return err
	}
	epoch := v1.Time{Time: time.Unix(0, 0).UTC()}
	config, err := json.Marshal(v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, Created: epoch, History: []v1.History{{Created: epoch}}, Config: v1.Config{Env: img.Config.Env},
		RootFS: v1.RootFS{Type: "layers", DiffIDs: []v1.Hash{{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sum.Sum(nil))}}},
	})
	if err != nil {
		return err
	}
	configName := source.Digest(config).Hex + ".json"
	manifest := fmt.Appendf(nil, `[{"Config":%q,"RepoTags":[%q],"Layers":["layer.tar"]}]`, configName, img.EngineName())
	out := tar.NewWriter(w)
	err = errors.Join(addFile(out, source.SavedName, manifest), addFile(out, configName, config),
		out.WriteHeader(&tar.Header{Name: "layer.tar", Mode: 0o644, Size: size.Load()}))
	if err != nil {
		return err
	}
	return errors.Join(img.writeTar(out), out.Close())
}

func addFile(out *tar.Writer, name string, content []byte) error {
	err := out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
	if err == nil {
		_, err = out.Write(content)
	}
	return err
}
