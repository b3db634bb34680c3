package dockerapi

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
)

// CreateVolume makes a volume. The other methods take its name, which must be safe in a URL's path.
func (c *Client) CreateVolume(ctx context.Context, name string, labels map[string]string) error {
	r, err := post("/volumes/create", nil, struct {
		Name   string
		Labels map[string]string
	}{name, labels})
	if err != nil {
		return err
	}
	return c.do(ctx, r)
}

// FindVolume fails with ErrNotFound if there is none.
func (c *Client) FindVolume(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/volumes/" + name})
}

// RemoveVolume is refused for as long as any container has the volume.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/volumes/" + name})
}

// Stat returns the mode of a path in a container or in one of its mounts, or ErrNotFound. The container need not have started.
func (c *Client) Stat(ctx context.Context, container, path string) (fs.FileMode, error) {
	answer, err := c.send(ctx, request{method: http.MethodHead, path: "/containers/" + container + "/archive", query: url.Values{"path": {path}}})
	if err != nil {
		return 0, err
	}
	defer finish(answer)
	// Docker encodes this header in the standard alphabet, and Podman in that for URLs.
	encoded := strings.NewReplacer("-", "+", "_", "/").Replace(answer.Header.Get("X-Docker-Container-Path-Stat"))
	var stat struct{ Mode fs.FileMode }
	if err := json.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded))).Decode(&stat); err != nil {
		return 0, fmt.Errorf("reading %s's answer: %w", c.Name(), err)
	}
	return stat.Mode, nil
}

// Unpack extracts a tar archive in a directory that Stat would find.
func (c *Client) Unpack(ctx context.Context, container, dir string, archive io.Reader) error {
	header := http.Header{"Content-Type": {"application/x-tar"}}
	return c.do(ctx, request{http.MethodPut, "/containers/" + container + "/archive", url.Values{"path": {dir}}, header, archive})
}

// Architecture returns that of the engine's machine, as GOARCH names it.
func (c *Client) Architecture(ctx context.Context) (string, error) {
	version, err := ask[struct{ Arch string }](ctx, c, request{method: http.MethodGet, path: "/version"})
	return version.Arch, err
}

// Identity tells this engine's store from that of another which may come to answer at the same address.
func (c *Client) Identity(ctx context.Context) (string, error) {
	info, err := ask[struct{ ID, Name, DockerRootDir string }](ctx, c, request{method: http.MethodGet, path: "/info"})
	if c.Podman {
		// Podman makes up a new ID for each answer, so its machine's name and its directory have to do.
		return info.Name + ":" + info.DockerRootDir, err
	}
	return info.ID, err
}
