// Package source finds the image for this machine's platform in a registry, a tarball or an OCI layout, and verifies
// everything that it reads against its digest. Start reading at [FromManifest] or [FromFiles].
package source

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// MaxDocument limits the size of a manifest, an index or a config.
	MaxDocument = 4 << 20
	// MaxBytes limits the total size of an image's layers, both compressed and uncompressed.
	MaxBytes   = 64 << 30
	maxLayers  = 256
	maxNesting = 4
)

// ErrDigest reports content that does not match its digest.
var ErrDigest = errors.New("does not match its digest")

// An Image is the image for one platform. Its layers have not been read yet.
type Image struct {
	// ID is the digest of the config. The config holds the digests of the uncompressed layers, so the ID determines
	// every byte.
	ID     v1.Hash
	Config v1.ConfigFile
	// Blobs describes the layers as they are stored. Blobs from `docker save` have no digest.
	Blobs []v1.Descriptor
	// Open opens one of Blobs, by its index.
	Open func(int) (io.ReadCloser, error)
}

// A Getter opens a manifest, a config or a layer. Its result is untrusted.
type Getter func(v1.Descriptor) (io.ReadCloser, error)

// FromManifest follows a manifest or an index to the image for this machine.
func FromManifest(content []byte, get Getter) (*Image, error) {
	for range maxNesting {
		var manifest struct {
			SchemaVersion     int
			Manifests, Layers []v1.Descriptor
			Config            *v1.Descriptor
		}
		if err := json.Unmarshal(content, &manifest); err != nil {
			return nil, fmt.Errorf("its manifest is damaged: %w", err)
		}
		if manifest.SchemaVersion != 2 {
			return nil, fmt.Errorf("its manifest has schema %d, and only 2 is read", manifest.SchemaVersion)
		}
		if manifest.Config != nil {
			config, err := readBlob(get, *manifest.Config)
			if err != nil {
				return nil, err
			}
			return newImage(config, manifest.Layers, func(i int) (io.ReadCloser, error) { return openBlob(get, manifest.Layers[i]) })
		}
		chosen, err := selectManifest(manifest.Manifests)
		if err != nil {
			return nil, err
		}
		if content, err = readBlob(get, chosen); err != nil {
			return nil, err
		}
	}
	return nil, errors.New("its indexes are nested too deeply")
}

// selectManifest picks this machine's manifest from an index. It prefers the lowest variant, which every processor of
// the architecture can run.
func selectManifest(manifests []v1.Descriptor) (v1.Descriptor, error) {
	var matching []v1.Descriptor
	var others []string
	for _, m := range manifests {
		if m.Platform == nil || matchesHost(*m.Platform) {
			matching = append(matching, m)
		} else if m.Platform.OS != "unknown" {
			others = append(others, m.Platform.String())
		}
	}
	if len(matching) == 0 {
		return v1.Descriptor{}, wrongPlatform(others)
	}
	const tag = "org.opencontainers.image.ref.name"
	hasSeveralImages := slices.ContainsFunc(matching, func(m v1.Descriptor) bool {
		return m.Digest != matching[0].Digest && m.Annotations[tag] != matching[0].Annotations[tag]
	})
	if hasSeveralImages {
		return v1.Descriptor{}, errSeveral()
	}
	rank := func(m v1.Descriptor) string {
		if m.Platform == nil {
			return "~" // This sorts after every real variant.
		}
		return m.Platform.Variant
	}
	return slices.MinFunc(matching, func(a, b v1.Descriptor) int { return cmp.Compare(rank(a), rank(b)) }), nil
}

func matchesHost(p v1.Platform) bool { return p.OS == "linux" && p.Architecture == runtime.GOARCH }

func wrongPlatform(has []string) error {
	return msg.WithHint(fmt.Errorf("it is for %q, and this machine needs linux/%s", msg.Clip(strings.Join(has, ", ")), runtime.GOARCH),
		"choose an image that is built for it")
}

func errSeveral() error {
	return msg.WithHint(errors.New("it holds several images"), "save the one that you want by itself")
}

// newImage parses the config, and checks it against this machine, the limits and the blobs.
func newImage(config []byte, blobs []v1.Descriptor, open func(int) (io.ReadCloser, error)) (*Image, error) {
	img := &Image{ID: Digest(config), Blobs: blobs, Open: open}
	if err := json.Unmarshal(config, &img.Config); err != nil {
		return nil, fmt.Errorf("its config is damaged: %w", err)
	}
	remaining := int64(MaxBytes)
	for _, blob := range blobs {
		remaining -= blob.Size
		if blob.Size < 0 || remaining < 0 {
			return nil, fmt.Errorf("its layers are over %d GiB", MaxBytes>>30)
		}
	}
	p := v1.Platform{OS: img.Config.OS, Architecture: img.Config.Architecture}
	switch {
	case p.OS == "":
		return nil, errors.New("it is not the image of a file system")
	case !matchesHost(p):
		return nil, wrongPlatform([]string{p.String()})
	case len(blobs) > maxLayers:
		return nil, fmt.Errorf("it has over %d layers", maxLayers)
	case len(blobs) != len(img.Config.RootFS.DiffIDs):
		return nil, errors.New("its manifest and its config differ on the number of layers")
	}
	return img, nil
}

// Each calls apply with each layer as an uncompressed tar archive, lowest first. A digest can be checked only at the
// end of a layer, so after an error the caller must discard everything that it has read.
func (img *Image) Each(apply func(io.Reader) error) error {
	remaining := int64(MaxBytes)
	for i := range img.Config.RootFS.DiffIDs {
		size, err := img.applyLayer(i, remaining, apply)
		if err != nil {
			return fmt.Errorf("layer %d: %w", i+1, err)
		}
		remaining -= size
	}
	return nil
}

// applyLayer passes layer i to apply and verifies it. It returns the uncompressed size, which must not exceed limit.
func (img *Image) applyLayer(i int, limit int64, apply func(io.Reader) error) (int64, error) {
	blob, err := img.Open(i)
	if err != nil {
		return 0, err
	}
	defer blob.Close()
	plain, err := decompress(blob)
	if err != nil {
		return 0, err
	}
	defer plain.Close()
	layer, err := newVerifyingReader(plain, img.Config.RootFS.DiffIDs[i], limit)
	if err != nil {
		return 0, err
	}
	if err := apply(layer); err != nil {
		return 0, err
	}
	// The digest is checked at end of file, which apply need not have reached.
	if _, err := io.Copy(io.Discard, layer); err != nil {
		return 0, err
	}
	return limit - layer.remaining, nil
}
