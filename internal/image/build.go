package image

import (
	"archive/tar"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// DefaultBase is Debian 12 with a version of Node that is new enough for all the agents.
const DefaultBase = "docker.io/library/node:22-bookworm-slim"

//go:embed Dockerfile
var dockerfile string

// A BuildOptions says how to build the default image.
type BuildOptions struct {
	Base string
	// Network is the network that the build's steps use. If it is empty, the engine chooses.
	Network string
	NoCache bool
}

// Build has the user's container engine build the default image, and copies the result into the cache. The build's
// output goes to Notify.
func (c Cache) Build(ctx context.Context, recipe BuildOptions) (*Image, error) {
	client, err := dockerapi.Connect(ctx, c.Host)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	files := pipeFrom(func(w io.Writer) error {
		out := tar.NewWriter(w)
		return errors.Join(addFile(out, "Dockerfile", []byte(dockerfile)), out.Close())
	})
	defer files.Close()
	args := map[string]string{"BASE": recipe.Base}
	// Engines pass these arguments to every step, and keep them out of the image's history.
	for _, lower := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		upper := strings.ToUpper(lower)
		if value := cmp.Or(c.Host.Getenv(lower), c.Host.Getenv(upper)); value != "" {
			args[lower], args[upper] = value, value
		}
	}
	options := dockerapi.BuildOptions{Context: files, Tag: defaultName, Args: args, Network: recipe.Network, NoCache: recipe.NoCache}
	err = client.Build(ctx, options, func(p dockerapi.Progress) {
		if p.Total == 0 && c.Notify != nil {
			c.Notify("  " + strings.TrimSpace(p.Layer+" "+p.Text))
		}
	})
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("building the default image: %w", err),
			"the base must be a Debian that reaches apt's and npm's servers: see --base and --network")
	}
	from, err := engineOrigin(ctx, client, defaultName)
	if err != nil {
		return nil, err
	}
	img, err := c.fetch(ctx, reference{kind: byDefault, full: defaultName}, from, preferCache)
	return img, wrapError(defaultName, err)
}
