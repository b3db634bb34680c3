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
	hub    = "docker.io"
	maxRef = 512
)

// A Reference names an image in a registry. It has a tag or a digest, never both.
type Reference struct {
	Registry, Repository, Tag string
	Digest                    v1.Hash
}

// Parse reads [HOST/]NAME[:TAG][@DIGEST] as Docker does.
func Parse(s string) (r Reference, err error) {
	if len(s) > maxRef {
		return r, errors.New("it is too long")
	}
	s, digest, pinned := strings.Cut(s, "@")
	tag, err := name.NewTag(s)
	if err != nil || !dockerAccepts(tag) {
		return r, errors.New("a name has only small letters and digits, with . _ - or / between them, and only its host and its tag may have capitals")
	}
	r = Reference{Registry: canonicalHost(tag.RegistryStr()), Repository: tag.RepositoryStr(), Tag: tag.TagStr()}
	if r.Registry == hub && !strings.Contains(r.Repository, "/") {
		r.Repository = "library/" + r.Repository
	}
	if pinned {
		if r.Digest, err = v1.NewHash(digest); err != nil {
			return r, errors.New("a digest is sha256: and 64 hex digits")
		}
		r.Tag = ""
	}
	return r, nil
}

// dockerAccepts makes the checks that the library leaves out. Without them, a name such as a/../b would lead to another URL.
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

func canonicalHost(host string) string {
	if host = strings.ToLower(host); host == "index."+hub || host == "registry-1."+hub {
		return hub
	}
	return host
}

// String spells the reference in full.
func (r Reference) String() string {
	if r.Tag == "" {
		return r.Registry + "/" + r.Repository + "@" + r.Digest.String()
	}
	return r.Registry + "/" + r.Repository + ":" + r.Tag
}

func (r Reference) apiHost() string {
	if r.Registry == hub {
		return "registry-1." + hub
	}
	return r.Registry
}

// onLoopback reports whether HOST[:PORT] is this machine by its very name.
func onLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	addr, _ := netip.ParseAddr(strings.Trim(host, "[]"))
	return host == "localhost" || addr.IsLoopback()
}
