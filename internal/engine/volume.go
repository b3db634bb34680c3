package engine

import (
	"context"
	"io"
	"net/http"
	"net/url"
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

// FindPath fails with ErrNotFound if a container has nothing at a path, which may be in a volume. It need not have started.
func (c *Client) FindPath(ctx context.Context, container, path string) error {
	return c.do(ctx, request{method: http.MethodHead, path: "/containers/" + container + "/archive", query: url.Values{"path": {path}}})
}

// Unpack extracts a tar archive in a directory that FindPath would find.
func (c *Client) Unpack(ctx context.Context, container, dir string, archive io.Reader) error {
	header := http.Header{"Content-Type": {"application/x-tar"}}
	return c.do(ctx, request{http.MethodPut, "/containers/" + container + "/archive", url.Values{"path": {dir}}, header, archive})
}

// Architecture returns that of the engine's machine, as GOARCH names it.
func (c *Client) Architecture(ctx context.Context) (string, error) {
	version, err := ask[struct{ Arch string }](ctx, c, request{method: http.MethodGet, path: "/version"})
	return version.Arch, err
}
