package pull

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// maxOutput limits what gh may print on each stream. maxErrorText limits how much of its error output is shown.
	maxOutput    = 16 << 20
	maxErrorText = 300
	ghTimeout    = time.Minute
	// pipeDelay is how long to wait for a program's children to close its output after it has exited.
	pipeDelay = 200 * time.Millisecond
)

// A pullRequest is a pull request as GitHub's API describes it.
type pullRequest struct {
	Number   int       `json:"number"`
	State    string    `json:"state"`
	Title    string    `json:"title"`
	Body     string    `json:"body"`
	Draft    bool      `json:"draft"`
	MergedAt string    `json:"merged_at"`
	Head     branchRef `json:"head"`
	Base     branchRef `json:"base"`
}

type branchRef struct {
	Ref string `json:"ref"`
	SHA string `json:"sha"`
}

// A requestBody is the JSON that is sent to create or update a pull request.
type requestBody struct {
	Title string  `json:"title,omitempty"`
	Body  *string `json:"body,omitempty"`
	Head  string  `json:"head,omitempty"`
	Base  string  `json:"base,omitempty"`
	Draft bool    `json:"draft,omitempty"`
}

func (pr pullRequest) state() State {
	switch {
	case pr.MergedAt != "":
		return Merged
	case pr.State == "open":
		return Active
	}
	return Pending
}

// url builds a pull request's URL locally, so that no text from the server reaches stdout or another repository's pull
// request.
func (r *repo) url(pr pullRequest) string {
	if pr.state() == Pending {
		return ""
	}
	return fmt.Sprintf("https://%s/%s/%s/pull/%d", r.forge.host, r.forge.owner, r.forge.name, pr.Number)
}

// findPullRequest returns the branch's open pull request, or else the latest merged one. If there is neither, it
// returns the zero value, whose state is Pending.
func (r *repo) findPullRequest(ctx context.Context) (pullRequest, error) {
	query := url.Values{"head": {r.owner + ":" + r.Branch}, "state": {"all"}, "per_page": {"100"}}
	newestFirst, err := callAPI[[]pullRequest](ctx, r, "GET", "?"+query.Encode(), nil)
	for _, state := range []State{Active, Merged} {
		if i := slices.IndexFunc(newestFirst, func(pr pullRequest) bool { return pr.state() == state && pr.Head.Ref == r.Branch }); i >= 0 {
			return newestFirst[i], err
		}
	}
	return pullRequest{}, err
}

// ghCommand returns a gh command with prompts, colors and debug output turned off.
func ghCommand(ctx context.Context, h host.Host, args ...string) (*exec.Cmd, error) {
	cmd, err := h.Command(ctx, "gh", args...)
	if err != nil {
		return nil, msg.WithHint(errors.New("gh is not installed"), "install the GitHub CLI, and run gh auth login")
	}
	cmd.Env = append(cmd.Env, "GH_PROMPT_DISABLED=1", "GH_NO_UPDATE_NOTIFIER=1", "NO_COLOR=1",
		"CLICOLOR_FORCE=", "GH_FORCE_TTY=", "GH_DEBUG=", "DEBUG=")
	cmd.WaitDelay = pipeDelay
	return cmd, nil
}

// callAPI calls the REST endpoint for a repository's pull requests, with rest appended to its path. All text is sent as
// JSON on stdin, where gh cannot mistake it for a flag or a file name.
func callAPI[T any](ctx context.Context, repository *repo, method, rest string, in *requestBody) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, ghTimeout)
	defer cancel()
	endpoint := "repos/" + repository.forge.owner + "/" + repository.forge.name + "/pulls" + rest
	cmd, err := ghCommand(ctx, repository.host, "api", "--hostname="+repository.forge.host, "--method="+method, endpoint)
	if err != nil {
		return answer, err
	}
	if in != nil {
		body, err := json.Marshal(in)
		if err != nil {
			return answer, err
		}
		cmd.Args = append(cmd.Args, "--input=-")
		cmd.Stdin = bytes.NewReader(body)
	}
	var stdout, stderr limitedBuffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return answer, repository.apiError(ctx, cmp.Or(stderr.buf.String(), err.Error()), stdout.buf.Bytes())
	}
	if err := json.Unmarshal(stdout.buf.Bytes(), &answer); err != nil {
		return answer, fmt.Errorf("%s does not answer as GitHub does", repository.forge.host)
	}
	return answer, nil
}

// apiError turns the output of a failed gh call into an error, and recognizes a timeout and a missing login.
func (r *repo) apiError(ctx context.Context, stderr string, answer []byte) error {
	// Only the exit status is needed. The token that gh prints goes to /dev/null.
	login, err := ghCommand(ctx, r.host, "auth", "token", "--hostname="+r.forge.host)
	refused := err == nil && (strings.Contains(stderr, "HTTP 401") || login.Run() != nil)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("gh timed out waiting for %s", r.forge.host)
	case refused:
		return msg.WithHint(errors.New("gh is not logged in to "+r.forge.host), "run gh auth login --hostname "+r.forge.host)
	}
	var details struct{ Errors []struct{ Message string } }
	if json.Unmarshal(answer, &details) == nil && len(details.Errors) > 0 {
		stderr += " " + details.Errors[0].Message
	}
	return errors.New("gh: " + sanitizeLine(strings.TrimPrefix(stderr, "gh: "), maxErrorText))
}

// A limitedBuffer is a buffer whose Write fails beyond maxOutput bytes.
type limitedBuffer struct{ buf bytes.Buffer }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	if b.buf.Len()+len(p) > maxOutput {
		return 0, errors.New("too much output")
	}
	return b.buf.Write(p)
}
