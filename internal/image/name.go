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
	// defaultName names the image that Build makes, in the cache and in the engine. No registry is asked for it.
	defaultName = "paddock-default:latest"
	// enginePrefix comes before the name of an image in the local engine.
	enginePrefix = "docker-daemon:"

	idPrefix = "sha256:"
)

// IsPath reports whether a reference names a tarball or an OCI layout. A Cache takes only an absolute one.
func IsPath(ref string) bool {
	first, _, _ := strings.Cut(ref, "/")
	return ref != "" && slices.Contains([]string{"", ".", "..", "~"}, first) || !strings.Contains(ref, ":") &&
		slices.ContainsFunc([]string{".tar", ".tar.gz", ".tgz", ".tar.zst"}, func(end string) bool { return strings.HasSuffix(ref, end) })
}

type kind int

const (
	byDefault kind = iota
	byID
	byPath
	byEngine
	byRegistry
)

// A name is a reference in its one full spelling.
type name struct {
	kind   kind
	full   string
	remote registry.Reference
}

func parse(ref string) (n name, err error) {
	switch {
	case ref == "" || ref == defaultName || ref+":latest" == defaultName:
		return name{kind: byDefault, full: defaultName}, nil
	case filepath.IsAbs(ref):
		return name{kind: byPath, full: filepath.Clean(ref)}, nil
	case IsPath(ref):
		err = errors.New("the path is not absolute")
	case strings.HasPrefix(ref, enginePrefix):
		if n = (name{kind: byEngine, full: ref}); ref == enginePrefix {
			err = errors.New("the name is missing")
		}
	case strings.HasPrefix(ref, idPrefix):
		if n = (name{kind: byID, full: ref}); !isID(ref) {
			err = errors.New("an ID has 64 hex digits")
		}
	default:
		n.remote, err = registry.Parse(ref)
		n.kind, n.full = byRegistry, n.remote.String()
	}
	if err != nil {
		return name{}, msg.WithHint(fmt.Errorf("%q names no image: %w", msg.Clip(ref), err),
			"write NAME[:TAG], NAME@DIGEST, ./PATH for a tarball or an OCI layout, or "+enginePrefix+"NAME")
	}
	return n, nil
}

func isID(s string) bool {
	_, err := v1.NewHash(s)
	return err == nil && strings.HasPrefix(s, idPrefix)
}
