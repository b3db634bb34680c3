package source

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/lab/oci"
)

func read(tarball []byte) (id string, layers [][]byte, err error) {
	files, err := indexTar(bytes.NewReader(tarball))
	if err != nil {
		return "", nil, err
	}
	img, err := FromFiles(files)
	if err != nil {
		return "", nil, err
	}
	err = img.Each(func(r io.Reader) error {
		layer, err := io.ReadAll(io.LimitReader(r, 1<<20))
		layers = append(layers, layer)
		return err
	})
	return img.ID.String(), layers, err
}

func sample() oci.Image {
	return oci.Image{Layers: [][]byte{oci.Tar(oci.File("a", "first")), oci.Tar(oci.File("b", "second"))}}
}

func forms() map[string][]byte {
	zstd, plain := sample(), sample()
	zstd.Pack, plain.Pack = oci.Zstd, slices.Clone
	return map[string][]byte{
		"saved": sample().Saved(),
		"gzip":  oci.Tar(oci.Layout(oci.Image{Arch: "s390x"}, sample())...),
		"zstd":  oci.Tar(oci.Layout(zstd)...),
		"plain": oci.Tar(oci.Layout(plain)...),
	}
}

func TestEveryFormGivesOneImageAndNoByteCanChangeIt(t *testing.T) {
	for name, tarball := range forms() {
		id, layers, err := read(tarball)
		if err != nil || id != sample().ID() || !slices.EqualFunc(layers, sample().Layers, bytes.Equal) {
			t.Errorf("%s: got %s, %v", name, id, err)
		}
		for i := 0; i < len(tarball); i += 13 {
			changed := slices.Clone(tarball)
			changed[i] ^= 1
			if id, layers, err := read(changed); err == nil && id == sample().ID() && !slices.EqualFunc(layers, sample().Layers, bytes.Equal) {
				t.Fatalf("%s: byte %d changed the layers and not the ID", name, i)
			}
		}
	}
}

func TestLayerThatOccursTwice(t *testing.T) {
	layer := oci.Tar(oci.File("a", ""))
	config := fmt.Sprintf(`{"os":"linux","architecture":%q,"rootfs":{"diff_ids":[%[2]q,%[2]q]}}`, runtime.GOARCH, oci.Digest(layer))
	_, layers, err := read(oci.Tar(oci.File("./1/layer.tar", string(layer)), oci.Symlink("2/layer.tar", "../1/layer.tar"),
		oci.File("c", config), oci.File(SavedName, `[{"Config":"c","Layers":["1/layer.tar","2/layer.tar"]}]`)))
	if err != nil || len(layers) != 2 {
		t.Errorf("got %d layers, %v", len(layers), err)
	}
}

func TestRefusals(t *testing.T) {
	index := func(content string) []byte { return oci.Tar(oci.File(IndexName, content)) }
	tagged := func(tag string) string {
		return fmt.Sprintf(`{"digest":%q,"annotations":{"org.opencontainers.image.ref.name":%q}}`, oci.Digest([]byte(tag)), tag)
	}
	for _, c := range []struct {
		want    string
		tarball []byte
	}{
		{"not a whole tar", []byte("text")},
		{"neither", oci.Tar(oci.File("etc/passwd", ""))},
		{"linux/s390x", oci.Image{Arch: "s390x"}.Saved()},
		{"linux/s390x", oci.Tar(oci.Layout(oci.Image{Arch: "s390x"})...)},
		{"over 256 layers", oci.Image{Layers: make([][]byte, maxLayers+1)}.Saved()},
		{"several", oci.Tar(oci.File(SavedName, `[{},{}]`))},
		{"several", index(`{"schemaVersion":2,"manifests":[` + tagged("a") + "," + tagged("b") + `]}`)},
		{"schema 1", index(`{"schemaVersion":1}`)},
		{"digest is missing", index(`{"schemaVersion":2,"config":{}}`)},
		{"damaged", index(`{"schemaVersion":2,"config":{"digest":"sha256:../../x"}}`)},
		{"over 4 MiB", index(strings.Repeat(" ", MaxDocument+1))},
		{"does not exist", oci.Tar(oci.File(SavedName, `[{"Config":"a"}]`), oci.Symlink("a", "a"))},
		{ErrDigest.Error(), bytes.Replace(sample().Saved(), []byte("second"), []byte("forged"), 1)},
	} {
		if _, _, err := read(c.tarball); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if err := Verify(strings.NewReader("ab"), Digest([]byte("ab")), 1); err == nil || errors.Is(err, ErrDigest) {
		t.Errorf("content over its size: %v", err)
	}
}

func TestPlainestVariantIsChosen(t *testing.T) {
	variant := func(system, variant string) v1.Descriptor {
		return v1.Descriptor{Platform: &v1.Platform{OS: system, Architecture: runtime.GOARCH, Variant: variant}}
	}
	got, err := selectManifest([]v1.Descriptor{{}, variant("windows", ""), variant("linux", "v3"), variant("linux", "v2")})
	if err != nil || got.Platform.Variant != "v2" {
		t.Errorf("got %+v, %v", got, err)
	}
}

func FuzzTarball(f *testing.F) {
	for _, tarball := range forms() {
		f.Add(tarball)
	}
	f.Fuzz(func(t *testing.T, tarball []byte) {
		if id, layers, err := read(tarball); err == nil && id == sample().ID() && !slices.EqualFunc(layers, sample().Layers, bytes.Equal) {
			t.Fatal("one ID has two contents")
		}
	})
}
