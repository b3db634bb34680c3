package registry

import (
	"errors"
	"net"
	"net/netip"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	dockerHub = "docker.io"
	maxRef    = 512
)

// A Reference names an image in a registry. It has a tag or a digest, never both.
type Reference struct {
	Registry, Repository, Tag string
	Digest                    v1.Hash
}

// Parse parses [HOST/]NAME[:TAG][@DIGEST] as Docker does.
func Parse(s string) (ref Reference, err error) {
	if len(s) > maxRef {
		return ref, errors.New("it is too long")
	}
	s, digest, pinned := strings.Cut(s, "@")
	tag, err := name.NewTag(s)
	if err != nil || !dockerAccepts(tag) {
		return ref, errors.New("a name has only small letters and digits, with . _ - or / between them, and only its host and its tag may have capitals")
	}
	ref = Reference{Registry: canonicalHost(tag.RegistryStr()), Repository: tag.RepositoryStr(), Tag: tag.TagStr()}
	if ref.Registry == dockerHub && !strings.Contains(ref.Repository, "/") {
		ref.Repository = "library/" + ref.Repository
	}
	if pinned {
		if ref.Digest, err = v1.NewHash(digest); err != nil {
			return ref, errors.New("a digest is sha256: and 64 hex digits")
		}
		ref.Tag = ""
	}
	return ref, nil
}

// dockerAccepts makes the checks that Docker makes and the library omits. Without them, a name such as a/../b would
// lead to another URL.
func dockerAccepts(tag name.Tag) bool {
	for part := range strings.SplitSeq(tag.RepositoryStr(), "/") {
		if part == "" || strings.Trim(part, "._-") != part {
			return false
		}
	}
	host := strings.ToLower(tag.RegistryStr())
	isHost := !strings.HasPrefix(host, ":") && strings.Trim(host, "abcdefghijklmnopqrstuvwxyz0123456789.-:[]") == ""
	return isHost && strings.TrimLeft(tag.TagStr(), ".-") == tag.TagStr()
}

// canonicalHost converts host to lower case, and gives Docker Hub a single name.
func canonicalHost(host string) string {
	host = strings.ToLower(host)
	if host == "index."+dockerHub || host == "registry-1."+dockerHub {
		return dockerHub
	}
	return host
}

// String returns the reference in full.
func (r Reference) String() string {
	if r.Tag == "" {
		return r.Registry + "/" + r.Repository + "@" + r.Digest.String()
	}
	return r.Registry + "/" + r.Repository + ":" + r.Tag
}

// apiHost returns the host that serves the registry's API.
func (r Reference) apiHost() string {
	if r.Registry == dockerHub {
		return "registry-1." + dockerHub
	}
	return r.Registry
}

// onLoopback reports whether HOST[:PORT] is "localhost" or a loopback address. It does not resolve names.
func onLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, _ := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || addr.IsLoopback()
}
