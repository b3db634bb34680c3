package pull

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
	"github.com/paddock-sandbox/paddock/internal/workspace/ticket"
)

const (
	cacheTTL = time.Minute
	// statusTimeout is how long Status waits for the forge.
	statusTimeout = 5 * time.Second
	maxCache      = 1 << 20
)

// State is the state of a branch's pull request.
type State string

// The states.
const (
	Pending State = "pending" // no pull request is open or merged
	Active  State = "active"
	Merged  State = "merged"
	Unknown State = "unknown" // the forge has never answered about this branch
)

// A Report describes a ticket. Its JSON fields are only ever added to.
type Report struct {
	Name  string   `json:"name"`
	Repos []Status `json:"repos"`
}

// Status describes one repository of a ticket.
type Status struct {
	Name   string `json:"name"`
	Branch string `json:"branch"`
	State  State  `json:"state"`
	URL    string `json:"url,omitempty"`
	// Checked is when the forge last answered. Error describes any failure since then.
	Checked time.Time `json:"checked,omitzero"`
	Error   string    `json:"error,omitempty"`
}

func (r *repo) status(pr pullRequest) Status {
	return Status{Name: r.Name, Branch: r.Branch, State: pr.state(), URL: r.url(pr), Checked: time.Now().UTC()}
}

func (d Manager) cachePath() string { return filepath.Join(d.Box.Dir, "pulls.json") }

// loadCache returns the last known status of each repository, however old it is.
func (d Manager) loadCache() Report {
	var old Report
	if content, err := safefs.ReadFile(os.OpenFile, d.cachePath(), maxCache); err != nil || json.Unmarshal(content, &old) != nil {
		old = Report{}
	}
	now := Report{Name: d.Box.Record.Ticket.Name}
	for _, r := range d.Box.Record.Ticket.Repos {
		known := Status{Name: r.Name, Branch: r.Branch, State: Unknown}
		for _, s := range old.Repos {
			if s.Name == r.Name && s.Branch == r.Branch {
				known, known.Error = s, ""
			}
		}
		now.Repos = append(now.Repos, known)
	}
	return now
}

func (d Manager) saveCache(report Report) {
	if content, err := json.Marshal(report); err == nil {
		_ = safefs.WriteCache(d.cachePath(), content) // Without the cache, the forge is just asked again.
	}
}

// Status returns the state of the ticket's pull requests. If the forge does not answer in time, the result has the last
// known state and the error.
func (d Manager) Status(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	report, asked := d.loadCache(), false
	var wg sync.WaitGroup
	for i, ticketRepo := range d.Box.Record.Ticket.Repos {
		s := &report.Repos[i]
		if age := time.Since(s.Checked); age >= 0 && age < cacheTTL {
			continue
		}
		asked = true
		wg.Go(func() {
			if r, pr, err := d.queryForge(ctx, ticketRepo); err != nil {
				s.Error = err.Error()
			} else {
				*s = r.status(pr)
			}
		})
	}
	wg.Wait()
	if asked {
		d.saveCache(report)
	}
	return report
}

// queryForge locates a repository on its forge, and finds the pull request for its branch.
func (d Manager) queryForge(ctx context.Context, ticketRepo ticket.Repo) (*repo, pullRequest, error) {
	r, err := newRepo(ctx, d.host(), ticketRepo)
	if err != nil {
		return nil, pullRequest{}, err
	}
	pr, err := r.findPullRequest(ctx)
	return r, pr, err
}
