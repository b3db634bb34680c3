// Package source finds this machine's image in a registry, a tarball or an OCI layout, and checks all that it reads
// against its digest. Start with FromManifest or FromFiles.
package source

import (
	"cmp"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// MaxDocument bounds a manifest, an index and a config.
	MaxDocument = 4 << 20
	// MaxBytes bounds an image's layers, packed and unpacked.
	MaxBytes   = 64 << 30
	maxLayers  = 256
	maxNesting = 4
)

// ErrDigest marks content that is not what its digest says.
var ErrDigest = errors.New("does not match its digest")

// An Image is one platform's image, with its layers yet to be read.
type Image struct {
	// ID is the digest of the config, which has those of the unpacked layers. So it fixes every byte.
	ID     v1.Hash
	Config v1.ConfigFile
	// Blobs are the layers as they are stored. Those of docker save have no digest.
	Blobs []v1.Descriptor
	// Open opens one of Blobs, by its index.
	Open func(int) (io.ReadCloser, error)
}

// A Getter opens a manifest, a config or a layer. What it returns is not trusted.
type Getter func(v1.Descriptor) (io.ReadCloser, error)

// FromManifest follows a manifest or an index to the image for this machine.
func FromManifest(content []byte, get Getter) (*Image, error) {
	for range maxNesting {
		var m struct {
			SchemaVersion     int
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		if err := json.Unmarshal(content, &m); err != nil {
			return nil, fmt.Errorf("its manifest is damaged: %w", err)
		} else if m.SchemaVersion != 2 {
			return nil, fmt.Errorf("its manifest has schema %d, and only 2 is read", m.SchemaVersion)
		} else if m.Config != nil {
			config, err := readBlob(get, *m.Config)
			if err != nil {
				return nil, err
			}
			return newImage(config, m.Layers, func(i int) (io.ReadCloser, error) { return openBlob(get, m.Layers[i]) })
		}
		chosen, err := choose(m.Manifests)
		if err != nil {
			return nil, err
		}
		if content, err = readBlob(get, chosen); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("its indexes are nested too deeply")
}

// choose prefers the variant that every processor of the kind can run.
func choose(manifests []v1.Descriptor) (v1.Descriptor, error) {
	var fitting []v1.Descriptor
	var others []string
	for _, m := range manifests {
		if m.Platform == nil || fits(*m.Platform) {
			fitting = append(fitting, m)
		} else if m.Platform.OS != "unknown" {
			others = append(others, m.Platform.String())
		}
	}
	if len(fitting) == 0 {
		return v1.Descriptor{}, wrongPlatform(others)
	}
	const tag = "org.opencontainers.image.ref.name"
	if slices.ContainsFunc(fitting, func(m v1.Descriptor) bool {
		return m.Digest != fitting[0].Digest && m.Annotations[tag] != fitting[0].Annotations[tag]
	}) {
		return v1.Descriptor{}, errSeveral()
	}
	rank := func(m v1.Descriptor) string {
		if m.Platform == nil {
			return "~"
		}
		return m.Platform.Variant
	}
	return slices.MinFunc(fitting, func(a, b v1.Descriptor) int { return cmp.Compare(rank(a), rank(b)) }), nil
}

func fits(p v1.Platform) bool { return p.OS == "linux" && p.Architecture == runtime.GOARCH }

func wrongPlatform(has []string) error {
	return msg.WithHint(fmt.Errorf("it is for %q, and this machine needs linux/%s", msg.Clip(strings.Join(has, ", ")), runtime.GOARCH),
		"choose an image that is built for it")
}

func errSeveral() error {
	return msg.WithHint(errors.New("it holds several images"), "save the one that you want by itself")
}

func newImage(config []byte, blobs []v1.Descriptor, open func(int) (io.ReadCloser, error)) (*Image, error) {
	img := &Image{ID: Digest(config), Blobs: blobs, Open: open}
	if err := json.Unmarshal(config, &img.Config); err != nil {
		return nil, fmt.Errorf("its config is damaged: %w", err)
	}
	left := int64(MaxBytes)
	for _, blob := range blobs {
		if left -= blob.Size; blob.Size < 0 || left < 0 {
			return nil, fmt.Errorf("its layers are over %d GiB", MaxBytes>>30)
		}
	}
	switch p := (v1.Platform{OS: img.Config.OS, Architecture: img.Config.Architecture}); {
	case p.OS == "":
		return nil, errors.New("it is not the image of a file system")
	case !fits(p):
		return nil, wrongPlatform([]string{p.String()})
	case len(blobs) > maxLayers:
		return nil, fmt.Errorf("it has over %d layers", maxLayers)
	case len(blobs) != len(img.Config.RootFS.DiffIDs):
		return nil, errors.New("its manifest and its config differ on the number of layers")
	}
	return img, nil
}

// Each hands over the layers as plain tars, the lowest first. A digest is known only at the end, so after an error
// the caller must discard all that it has read.
func (img *Image) Each(apply func(io.Reader) error) error {
	left := int64(MaxBytes)
	for i, want := range img.Config.RootFS.DiffIDs {
		err := func() error {
			blob, err := img.Open(i)
			if err != nil {
				return err
			}
			defer blob.Close()
			plain, err := decompress(blob)
			if err != nil {
				return err
			}
			defer plain.Close()
			layer, err := check(plain, want, left)
			if err != nil {
				return err
			}
			if err = apply(layer); err == nil {
				_, err = io.Copy(io.Discard, layer)
			}
			left = layer.left
			return err
		}()
		if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
	}
	return nil
}

// Digest returns the SHA-256 of a document.
func Digest(content []byte) v1.Hash {
	digest, _, _ := v1.SHA256(strings.NewReader(string(content))) // that reader cannot fail
	return digest
}

// ReadDocument reads and closes a manifest or a config.
func ReadDocument(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer r.Close()
	content, err := io.ReadAll(io.LimitReader(r, MaxDocument+1))
	if len(content) > MaxDocument {
		return nil, fmt.Errorf("a manifest or a config is over %d MiB", MaxDocument>>20)
	}
	return content, err
}

func readBlob(get Getter, d v1.Descriptor) ([]byte, error) { return ReadDocument(openBlob(get, d)) }

func openBlob(get Getter, d v1.Descriptor) (io.ReadCloser, error) {
	blob, err := check(nil, d.Digest, d.Size)
	if err != nil {
		return nil, err
	}
	blob.ReadCloser, err = get(d)
	return blob, err
}

// Verify reads content to its end, and fails unless that has the digest and at most the size.
func Verify(content io.Reader, digest v1.Hash, size int64) error {
	r, err := check(io.NopCloser(content), digest, size)
	if err == nil {
		_, err = io.Copy(io.Discard, r)
	}
	return err
}

// A checked reader ends with io.EOF only if the content was right.
type checked struct {
	io.ReadCloser
	want v1.Hash
	sum  hash.Hash
	left int64
}

func check(r io.ReadCloser, want v1.Hash, limit int64) (*checked, error) {
	sum, err := v1.Hasher(want.Algorithm)
	if err != nil {
		return nil, errors.New("a digest is missing")
	}
	return &checked{r, want, sum, limit}, nil
}

func (c *checked) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.sum.Write(p[:n])
	if c.left -= int64(n); c.left < 0 {
		return 0, fmt.Errorf("the content of %s is too large", c.want)
	} else if errors.Is(err, io.EOF) && hex.EncodeToString(c.sum.Sum(nil)) != c.want.Hex {
		return 0, fmt.Errorf("the content of %s %w", c.want, ErrDigest)
	}
	return n, err
}
