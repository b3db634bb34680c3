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

// Stat returns the mode of a path in a container or in one of its mounts, or fails with ErrNotFound. The container need
// not have been started.
func (c *Client) Stat(ctx context.Context, container, path string) (fs.FileMode, error) {
	response, err := c.send(ctx, request{method: http.MethodHead, path: "/containers/" + container + "/archive", query: url.Values{"path": {path}}})
	if err != nil {
		return 0, err
	}
	defer drainAndClose(response)
	// Docker encodes this header with the standard base64 alphabet, and Podman with the URL alphabet.
	encoded := strings.NewReplacer("-", "+", "_", "/").Replace(response.Header.Get("X-Docker-Container-Path-Stat"))
	var stat struct{ Mode fs.FileMode }
	if err := json.NewDecoder(base64.NewDecoder(base64.StdEncoding, strings.NewReader(encoded))).Decode(&stat); err != nil {
		return 0, fmt.Errorf("reading %s's answer: %w", c.Name(), err)
	}
	return stat.Mode, nil
}

// Unpack extracts a tar archive into a directory of a container or of one of its mounts.
func (c *Client) Unpack(ctx context.Context, container, dir string, archive io.Reader) error {
	header := http.Header{"Content-Type": {"application/x-tar"}}
	return c.do(ctx, request{http.MethodPut, "/containers/" + container + "/archive", url.Values{"path": {dir}}, header, archive})
}
