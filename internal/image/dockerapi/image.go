package dockerapi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// maxReport bounds one message of a load or a build.
const maxReport = 1 << 20

// An Image is one that the engine has.
type Image struct {
	// ID is "sha256:" and a digest: of the config, or where Docker keeps its images in containerd, of the manifest.
	ID     string
	Config struct {
		Env     []string
		Volumes map[string]struct{}
	}
}

// Image looks at an image, by a reference or its ID. It fails with ErrNotFound, and never pulls.
func (c *Client) Image(ctx context.Context, name string) (Image, error) {
	if err := checkName(name); err != nil {
		return Image{}, err
	}
	image, err := ask[Image](ctx, c, request{method: http.MethodGet, path: "/images/" + name + "/json"})
	if c.Podman && errors.Is(err, ErrNotFound) {
		// This API takes a short name for Docker Hub's, though Podman's own verbs file it here.
		if local, err := ask[Image](ctx, c, request{method: http.MethodGet, path: "/images/localhost/" + name + "/json"}); err == nil {
			return local, nil
		}
	}
	return image, err
}

// RemoveImage takes a name away, and with its last one the image, unless a container uses that.
func (c *Client) RemoveImage(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	return c.do(ctx, request{method: http.MethodDelete, path: "/images/" + name})
}

// checkName keeps a name, which may be a repository's choice, from leading to another part of the API.
func checkName(name string) error {
	if slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return strings.Trim(part, ".") == "" }) {
		return fmt.Errorf("%q is not the name of an image", msg.Clip(name))
	}
	return nil
}

// Save returns an image as `docker save` writes it, without its names.
func (c *Client) Save(ctx context.Context, name string) (io.ReadCloser, error) {
	image, err := c.Image(ctx, name)
	if err != nil {
		return nil, err
	}
	answer, err := c.send(ctx, request{method: http.MethodGet, path: "/images/" + image.ID + "/get"})
	if err != nil {
		return nil, err
	}
	return answer.Body, nil
}

// Progress is one step of a long job. Its text is escaped, and is one line.
type Progress struct {
	// Layer is empty for a line of a build's output, or a remark on the whole.
	Layer, Text string
	// Total is 0 where the size is not known.
	Done, Total int64
}

// Load gives the engine an archive like those of Save.
func (c *Client) Load(ctx context.Context, archive io.Reader) error {
	query := url.Values{"quiet": {"1"}}
	return c.follow(ctx, request{http.MethodPost, "/images/load", query, http.Header{"Content-Type": {"application/x-tar"}}, archive}, nil)
}

// A Recipe says how to build an image.
type Recipe struct {
	// Context is a tar archive with a Dockerfile at its top.
	Context io.Reader
	Tag     string
	Args    map[string]string
	// Network is that of the build's steps, such as "host". Empty is the engine's default.
	Network string
	NoCache bool
}

// Build builds an image, with the engine's classic builder. Progress may be nil.
func (c *Client) Build(ctx context.Context, recipe Recipe, progress func(Progress)) error {
	query := url.Values{"t": {recipe.Tag}, "forcerm": {"1"}, "nocache": {fmt.Sprint(recipe.NoCache)}}
	if len(recipe.Args) > 0 {
		args, err := json.Marshal(recipe.Args)
		if err != nil {
			return err
		}
		query.Set("buildargs", string(args))
	}
	if recipe.Network != "" {
		query.Set("networkmode", recipe.Network)
	}
	return c.follow(ctx, request{http.MethodPost, "/build", query, http.Header{"Content-Type": {"application/x-tar"}}, recipe.Context}, progress)
}

// follow reads the messages of a job, which has answered with a success before it can fail.
func (c *Client) follow(ctx context.Context, r request, progress func(Progress)) error {
	answer, err := c.send(ctx, r)
	if err != nil {
		return err
	}
	defer answer.Body.Close()
	return c.readReports(answer.Body, progress)
}

func (c *Client) readReports(from io.Reader, progress func(Progress)) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxReport)
	for lines.Scan() {
		var report struct {
			ID, Status, Stream, Error string
			ErrorDetail               struct{ Message string }
			ProgressDetail            struct{ Current, Total int64 }
		}
		if strings.TrimSpace(lines.Text()) == "" {
			continue
		} else if err := json.Unmarshal(lines.Bytes(), &report); err != nil {
			return fmt.Errorf("reading %s's answer: %w", c.Name(), err)
		}
		if message := cmp.Or(report.ErrorDetail.Message, report.Error); message != "" {
			return c.refuse(message, 0)
		}
		for line := range strings.Lines(report.Status + report.Stream) {
			if line = strings.TrimSpace(msg.Plain(line)); line != "" && progress != nil {
				progress(Progress{msg.Escape(report.ID), msg.Escape(line), report.ProgressDetail.Current, report.ProgressDetail.Total})
			}
		}
	}
	return lines.Err()
}
