package dockerapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
)

// A Container describes one to be made, in the API's own names.
type Container struct {
	Image, User, WorkingDir string
	Entrypoint, Cmd, Env    []string
	Labels                  map[string]string
	Healthcheck             struct{ Test []string }
	// With StdinOnce, its input ends when the first client that attached goes.
	OpenStdin, StdinOnce, AttachStdin, AttachStdout, AttachStderr bool
	HostConfig                                                    HostConfig
}

// HostConfig is the part of a Container that does not come from an image.
type HostConfig struct {
	NetworkMode, IpcMode, CgroupnsMode string
	UsernsMode                         string `json:",omitempty"`
	CapAdd, CapDrop, SecurityOpt       []string
	// For these two, nil is the engine's own list.
	MaskedPaths, ReadonlyPaths []string
	Mounts                     []Mount
	Tmpfs                      map[string]string
	AutoRemove, Init           bool
	LogConfig                  struct{ Type string }
	// MemorySwap counts Memory too. A PidsLimit of 0 is none, whereas to leave it out is Podman's own.
	Memory, MemorySwap, PidsLimit int64
	CPUPeriod                     int64 `json:"CpuPeriod"`
	CPUQuota                      int64 `json:"CpuQuota"`
}

// A Mount shows a path of the engine's machine, or a volume, in a container.
type Mount struct {
	Type, Source, Target string
	ReadOnly             bool
}

// Create makes a container. The other methods take its name, which must be safe in a URL's path.
func (c *Client) Create(ctx context.Context, name string, container Container) error {
	r, err := post("/containers/create", url.Values{"name": {name}}, container)
	if err != nil {
		return err
	}
	return c.do(ctx, r)
}

// Start starts a container.
func (c *Client) Start(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodPost, path: "/containers/" + name + "/start"})
}

// Find fails with ErrNotFound until a container is wholly made, and once it is removed.
func (c *Client) Find(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodGet, path: "/containers/" + name + "/json"})
}

// Remove kills a container and removes it with its volumes. The engine may refuse while it is at that already.
func (c *Client) Remove(ctx context.Context, name string) error {
	return c.do(ctx, request{method: http.MethodDelete, path: "/containers/" + name, query: url.Values{"force": {"1"}, "v": {"1"}}})
}

// Labelled returns the ids of the containers, running or not, that have a label, given as NAME or NAME=VALUE.
func (c *Client) Labelled(ctx context.Context, label string) (ids []string, err error) {
	filters, err := json.Marshal(map[string][]string{"label": {label}})
	if err != nil {
		return nil, err
	}
	query := url.Values{"all": {"1"}, "filters": {string(filters)}}
	found, err := ask[[]struct{ ID string }](ctx, c, request{method: http.MethodGet, path: "/containers/json", query: query})
	for _, container := range found {
		ids = append(ids, container.ID)
	}
	return ids, err
}
