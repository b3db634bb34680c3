package image

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/paddock-sandbox/paddock/internal/image/registry"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// defaultName is the name of the image that Build makes, both in the cache and in the engine. It is never looked up
	// in a registry.
	defaultName = "paddock-default:latest"
	// enginePrefix marks the name of an image in the local container engine.
	enginePrefix = "docker-daemon:"

	idPrefix = "sha256:"
)

// IsPath reports whether ref names a tarball or an OCI layout. A Cache accepts only an absolute path.
func IsPath(ref string) bool {
	first, _, _ := strings.Cut(ref, "/")
	startsLikePath := ref != "" && slices.Contains([]string{"", ".", "..", "~"}, first)
	endsLikeTarball := slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz", ".tar.zst"}, func(suffix string) bool {
		return strings.HasSuffix(ref, suffix)
	})
	return startsLikePath || (endsLikeTarball && !strings.Contains(ref, ":"))
}

// A referenceKind says how a reference identifies its image.
type referenceKind int

const (
	byDefault referenceKind = iota
	byID
	byPath
	byEngine
	byRegistry
)

// A reference is a parsed image name. full is its canonical spelling, and remote is set only for byRegistry.
type reference struct {
	kind   referenceKind
	full   string
	remote registry.Reference
}

func parseReference(ref string) (parsed reference, err error) {
	switch {
	case ref == "" || ref == defaultName || ref+":latest" == defaultName:
		return reference{kind: byDefault, full: defaultName}, nil
	case filepath.IsAbs(ref):
		return reference{kind: byPath, full: filepath.Clean(ref)}, nil
	case IsPath(ref):
		err = errors.New("the path is not absolute")
	case strings.HasPrefix(ref, enginePrefix):
		parsed = reference{kind: byEngine, full: ref}
		if ref == enginePrefix {
			err = errors.New("the name is missing")
		}
	case strings.HasPrefix(ref, idPrefix):
		parsed = reference{kind: byID, full: ref}
		if !isID(ref) {
			err = errors.New("an ID has 64 hex digits")
		}
	default:
		parsed.remote, err = registry.Parse(ref)
		parsed.kind, parsed.full = byRegistry, parsed.remote.String()
	}
	if err != nil {
		return reference{}, msg.WithHint(fmt.Errorf("%q names no image: %w", msg.Clip(ref), err),
			"write NAME[:TAG], NAME@DIGEST, ./PATH for a tarball or an OCI layout, or "+enginePrefix+"NAME")
	}
	return parsed, nil
}

func isID(s string) bool {
	_, err := v1.NewHash(s)
	return err == nil && strings.HasPrefix(s, idPrefix)
}
