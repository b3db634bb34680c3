package registry

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const (
	hub    = "docker.io"
	maxRef = 512
	maxTag = 128

	lower = "abcdefghijklmnopqrstuvwxyz0123456789"
	mixed = lower + "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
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
	r.Registry = hub
	if first, rest, ok := strings.Cut(s, "/"); ok && (strings.ContainsAny(first, ".:") || first == "localhost") {
		r.Registry, s = canonicalHost(first), rest
		u, err := url.Parse("https://" + first)
		if err != nil || u.Hostname() == "" || !madeOf(first, mixed+".-:[]") {
			return r, errors.New("its registry is not a host's name")
		}
	}
	var tagged bool
	r.Repository, r.Tag, tagged = strings.Cut(s, ":")
	for part := range strings.SplitSeq(r.Repository, "/") {
		if !madeOf(part, lower+"._-") || strings.Trim(part, "._-") != part {
			return r, errors.New("a name has only small letters and digits, with . _ - or / between them")
		}
	}
	if r.Registry == hub && !strings.Contains(r.Repository, "/") {
		r.Repository = "library/" + r.Repository
	}
	if tagged && (!madeOf(r.Tag, mixed+"._-") || len(r.Tag) > maxTag || r.Tag[0] == '.' || r.Tag[0] == '-') {
		return r, errors.New("a tag has only letters, digits, and . _ -")
	}
	if r.Tag = cmp.Or(r.Tag, "latest"); pinned {
		if r.Digest, err = v1.NewHash(digest); err != nil {
			return r, errors.New("a digest is sha256: and 64 hex digits")
		}
		r.Tag = ""
	}
	return r, nil
}

func madeOf(s, letters string) bool { return s != "" && strings.Trim(s, letters) == "" }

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
