package dockerapi

import (
	"context"
	"net/http"
)

// Architecture returns the architecture of the engine's machine, as a GOARCH value.
func (c *Client) Architecture(ctx context.Context) (string, error) {
	version, err := doJSON[struct{ Arch string }](ctx, c, request{method: http.MethodGet, path: "/version"})
	return version.Arch, err
}

// Identity returns a string that distinguishes this engine's storage from that of another engine that may later answer
// at the same address.
func (c *Client) Identity(ctx context.Context) (string, error) {
	info, err := doJSON[struct{ ID, Name, DockerRootDir string }](ctx, c, request{method: http.MethodGet, path: "/info"})
	if c.Podman {
		// Podman makes up a new ID for each response, so its machine's name and its storage directory are used instead.
		return info.Name + ":" + info.DockerRootDir, err
	}
	return info.ID, err
}
