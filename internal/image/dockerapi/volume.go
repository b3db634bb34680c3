package dockerapi

import (
	"context"
	"net/http"
)

// CreateVolume creates a volume. The other methods take its name, which must be safe to use in a URL path.
func (c *Client) CreateVolume(ctx context.Context, name string, labels map[string]string) error {
	r, err := newJSONPost("/volumes/create", nil, struct {
		Name   string
		Labels map[string]string
	}{name, labels})
	if err != nil {
		return err
	}
	return c.do(ctx, r)
}

// FindVolume checks that a volume exists, and fails with ErrNotFound otherwise.
func (c *Client) FindVolume(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/volumes/" + name})
}

// RemoveVolume removes a volume. The engine refuses while any container uses it.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/volumes/" + name})
}
