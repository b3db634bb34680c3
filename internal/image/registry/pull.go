package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sync/errgroup"

	"github.com/paddock-sandbox/paddock/internal/image/source"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	parallelDownloads = 3
	maxAttempts       = 3
	retryDelay        = 200 * time.Millisecond

	acceptHeader = string(types.OCIImageIndex + ", " + types.OCIManifestSchema1 + ", " + types.DockerManifestList + ", " + types.DockerManifestSchema2)
)

// Image reads the image's manifests and config. It also returns the digest of the top manifest, by which the registry
// identifies the image.
func (c *Client) Image(ctx context.Context) (*source.Image, v1.Hash, error) {
	document := func(path string) (io.ReadCloser, error) {
		response, err := c.get(ctx, path, http.Header{"Accept": {acceptHeader}})
		if err != nil {
			return nil, err
		}
		return response.Body, nil
	}
	top := "manifests/" + cmp.Or(c.ref.Tag, c.ref.Digest.String())
	content, err := source.ReadDocument(document(top))
	if errors.Is(err, http.ErrSchemeMismatch) && onLoopback(c.ref.Registry) {
		c.scheme = "http"
		content, err = source.ReadDocument(document(top))
	}
	if err == nil && c.ref.Tag == "" {
		err = source.Verify(bytes.NewReader(content), c.ref.Digest, source.MaxDocument)
	}
	if err != nil {
		return nil, v1.Hash{}, err
	}
	img, err := source.FromManifest(content, func(d v1.Descriptor) (io.ReadCloser, error) {
		if d.MediaType.IsImage() || d.MediaType.IsIndex() {
			return document("manifests/" + d.Digest.String())
		}
		return document("blobs/" + d.Digest.String())
	})
	return img, source.Digest(content), err
}

// Download saves the image's layers in dir, and makes img read them from there. It resumes any downloads that an
// earlier call left in dir. Every byte is also written to count.
func (c *Client) Download(ctx context.Context, img *source.Image, dir string, count io.Writer) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelDownloads)
	path := func(blob v1.Descriptor) string { return filepath.Join(dir, "blob-"+blob.Digest.Hex) }
	started := map[string]bool{}
	for _, blob := range img.Blobs {
		if !started[path(blob)] {
			started[path(blob)] = true
			group.Go(func() error { return c.download(ctx, blob, path(blob), count) })
		}
	}
	img.Open = func(i int) (io.ReadCloser, error) { return os.Open(path(img.Blobs[i])) }
	return group.Wait()
}

// download completes and verifies the blob at path, in up to maxAttempts attempts.
func (c *Client) download(ctx context.Context, blob v1.Descriptor, path string, count io.Writer) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(count, file); err != nil {
		return err
	}
	for attempt := 1; ; attempt++ {
		if err = c.fetchRemainder(ctx, blob, file, count); err == nil {
			if err = source.Verify(io.NewSectionReader(file, 0, blob.Size), blob.Digest, blob.Size); err == nil {
				return nil
			}
			err = errors.Join(err, file.Truncate(0))
		}
		// A bad status is final here, because retryTransport has already retried those that may be temporary.
		_, refused := errors.AsType[statusError](err)
		if refused || attempt == maxAttempts {
			return msg.WithHint(err, cmp.Or(msg.Hint(err), "run the command again; what has arrived intact is kept"))
		}
		select {
		case <-time.After(time.Duration(attempt) * retryDelay):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// fetchRemainder appends the missing part of the blob to file. It starts again from the beginning if the server ignores
// the range.
func (c *Client) fetchRemainder(ctx context.Context, blob v1.Descriptor, file *os.File, count io.Writer) error {
	offset, err := file.Seek(0, io.SeekEnd)
	if err != nil || offset == blob.Size {
		return err
	}
	header := http.Header{}
	if offset > 0 && offset < blob.Size {
		header.Set("Range", fmt.Sprintf("bytes=%d-%d", offset, blob.Size-1))
	}
	response, err := c.get(ctx, "blobs/"+blob.Digest.String(), header)
	if err != nil {
		return errors.Join(err, truncateIfRangeRefused(err, file))
	}
	defer response.Body.Close()
	if !strings.HasPrefix(response.Header.Get("Content-Range"), fmt.Sprintf("bytes %d-", offset)) {
		offset = 0
		if err := file.Truncate(0); err != nil {
			return err
		}
	}
	if _, err = io.CopyN(io.MultiWriter(file, count), response.Body, blob.Size-offset); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return err
}

// truncateIfRangeRefused empties file if the server cannot resume it, so that the next download starts from the
// beginning.
func truncateIfRangeRefused(err error, file *os.File) error {
	if status, _ := errors.AsType[statusError](err); status.code == http.StatusRequestedRangeNotSatisfiable {
		return file.Truncate(0)
	}
	return nil
}
