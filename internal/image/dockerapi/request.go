package dockerapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A request is one call of the API. Its path does not include the version prefix.
type request struct {
	method, path string
	query        url.Values
	header       http.Header
	body         io.Reader
}

func newJSONPost[T any](path string, query url.Values, body T) (request, error) {
	content, err := json.Marshal(body)
	return request{http.MethodPost, path, query, http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(content)}, err
}

func (c *Client) prepare(ctx context.Context, r request) (*http.Request, error) {
	u := url.URL{Scheme: "http", Host: "engine", Path: c.prefix + r.path, RawQuery: r.query.Encode()}
	prepared, err := http.NewRequestWithContext(ctx, r.method, u.String(), r.body)
	if err == nil && r.header != nil {
		prepared.Header = r.header
	}
	return prepared, err
}

// send makes a request, and returns an error for any status other than success. It follows no redirect. The caller must
// close the response's body.
func (c *Client) send(ctx context.Context, r request) (*http.Response, error) {
	prepared, err := c.prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	response, err := c.transport.RoundTrip(prepared)
	if err != nil {
		return nil, err
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		defer response.Body.Close()
		return nil, c.errorFromResponse(response)
	}
	return response, nil
}

// drainAndClose reads a response to its end, so that its connection can be reused.
func drainAndClose(response *http.Response) {
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxResponse))
	response.Body.Close()
}

// do makes a request, and discards the response.
func (c *Client) do(ctx context.Context, r request) error {
	response, err := c.send(ctx, r)
	if err == nil {
		drainAndClose(response)
	}
	return err
}

// doJSON makes a request, and decodes the JSON response.
func doJSON[T any](ctx context.Context, c *Client, r request) (value T, err error) {
	response, err := c.send(ctx, r)
	if err != nil {
		return value, err
	}
	defer drainAndClose(response)
	if err := json.NewDecoder(io.LimitReader(response.Body, maxResponse)).Decode(&value); err != nil {
		return value, fmt.Errorf("reading %s's answer: %w", c.Name(), err)
	}
	return value, nil
}

// An apiError is an error that the engine itself has reported.
type apiError struct {
	message string
	status  int
}

func (e apiError) Error() string { return e.message }

func (e apiError) Is(target error) bool {
	if target == ErrNoSource {
		// The API has no status for this error, so the wording of Docker, Docker Desktop and Podman is matched.
		wordings := []string{`invalid mount config for type "bind"`, "Mounts denied", "statfs "}
		return slices.ContainsFunc(wordings, func(words string) bool { return strings.Contains(e.message, words) })
	}
	return target == ErrRefused || (target == ErrNotFound && e.status == http.StatusNotFound)
}

func (c *Client) errorFromResponse(response *http.Response) error {
	content, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorText))
	var body struct{ Message string }
	if json.Unmarshal(content, &body) != nil {
		body.Message = string(content)
	}
	return c.newAPIError(cmp.Or(body.Message, response.Status), response.StatusCode)
}

// newAPIError shortens the engine's message, and puts it on one escaped line.
func (c *Client) newAPIError(message string, status int) error {
	message = strings.Join(strings.Fields(message[:min(len(message), maxErrorText)]), " ")
	return apiError{c.Name() + " says: " + msg.Escape(message), status}
}
