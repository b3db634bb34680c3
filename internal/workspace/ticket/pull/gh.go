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
	// maxAnswer bounds what gh may print on each stream, and maxComplaint what is repeated of a failure.
	maxAnswer    = 16 << 20
	maxComplaint = 300
	ghPatience   = time.Minute
	// pipeDelay is the wait for a program's children to let go of its output.
	pipeDelay = 200 * time.Millisecond
)

// A request is a pull request, as the API describes it.
type request struct {
	Number   int    `json:"number"`
	State    string `json:"state"`
	Title    string `json:"title"`
	Body     string `json:"body"`
	Draft    bool   `json:"draft"`
	MergedAt string `json:"merged_at"`
	Head     end    `json:"head"`
	Base     end    `json:"base"`
}

type end struct {
	Ref string `json:"ref"`
	SHA string `json:"sha"`
}

// fields is what is sent to make or change a request.
type fields struct {
	Title string  `json:"title,omitempty"`
	Body  *string `json:"body,omitempty"`
	Head  string  `json:"head,omitempty"`
	Base  string  `json:"base,omitempty"`
	Draft bool    `json:"draft,omitempty"`
}

func (q request) state() State {
	switch {
	case q.MergedAt != "":
		return Merged
	case q.State == "open":
		return Active
	}
	return Pending
}

// url is made here, so that no word of the server's reaches stdout or another repository's pull request.
func (r *repo) url(q request) string {
	if q.state() == Pending {
		return ""
	}
	return fmt.Sprintf("https://%s/%s/%s/pull/%d", r.at.host, r.at.owner, r.at.name, q.Number)
}

// find returns the branch's open request, or else the one that was merged last, or else one that is Pending.
func (r *repo) find(ctx context.Context) (request, error) {
	query := url.Values{"head": {r.owner + ":" + r.Branch}, "state": {"all"}, "per_page": {"100"}}
	newestFirst, err := call[[]request](ctx, r, "GET", "?"+query.Encode(), nil)
	for _, state := range []State{Active, Merged} {
		if i := slices.IndexFunc(newestFirst, func(q request) bool { return q.state() == state && q.Head.Ref == r.Branch }); i >= 0 {
			return newestFirst[i], err
		}
	}
	return request{}, err
}

func gh(ctx context.Context, h host.Host, args ...string) (*exec.Cmd, error) {
	cmd, err := h.Command(ctx, "gh", args...)
	if err != nil {
		return nil, msg.WithHint(errors.New("gh is not installed"), "install the GitHub CLI, and run gh auth login")
	}
	cmd.Env = append(cmd.Env, "GH_PROMPT_DISABLED=1", "GH_NO_UPDATE_NOTIFIER=1", "NO_COLOR=1",
		"CLICOLOR_FORCE=", "GH_FORCE_TTY=", "GH_DEBUG=", "DEBUG=")
	cmd.WaitDelay = pipeDelay
	return cmd, nil
}

// call asks about a repository's pull requests. All text goes as JSON on stdin, where it can be no flag and no file's name.
func call[T any](ctx context.Context, r *repo, method, rest string, in *fields) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, ghPatience)
	defer cancel()
	cmd, err := gh(ctx, r.host, "api", "--hostname="+r.at.host, "--method="+method, "repos/"+r.at.owner+"/"+r.at.name+"/pulls"+rest)
	if err != nil {
		return answer, err
	}
	if in != nil {
		body, err := json.Marshal(in)
		if err != nil {
			return answer, err
		}
		cmd.Args, cmd.Stdin = append(cmd.Args, "--input=-"), bytes.NewReader(body)
	}
	var stdout, stderr capped
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		return answer, r.explain(ctx, cmp.Or(stderr.held.String(), err.Error()), stdout.held.Bytes())
	}
	if err := json.Unmarshal(stdout.held.Bytes(), &answer); err != nil {
		return answer, fmt.Errorf("%s does not answer as GitHub does", r.at.host)
	}
	return answer, nil
}

func (r *repo) explain(ctx context.Context, said string, answer []byte) error {
	// Only the status is wanted. The token goes to /dev/null.
	login, err := gh(ctx, r.host, "auth", "token", "--hostname="+r.at.host)
	refused := err == nil && (strings.Contains(said, "HTTP 401") || login.Run() != nil)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("gh had no answer from %s in time", r.at.host)
	case refused:
		return msg.WithHint(errors.New("gh is not logged in to "+r.at.host), "run gh auth login --hostname "+r.at.host)
	}
	var details struct{ Errors []struct{ Message string } }
	if json.Unmarshal(answer, &details) == nil && len(details.Errors) > 0 {
		said += " " + details.Errors[0].Message
	}
	return errors.New("gh: " + line(strings.TrimPrefix(said, "gh: "), maxComplaint))
}

type capped struct{ held bytes.Buffer }

func (c *capped) Write(p []byte) (int, error) {
	if c.held.Len()+len(p) > maxAnswer {
		return 0, errors.New("too much output")
	}
	return c.held.Write(p)
}
