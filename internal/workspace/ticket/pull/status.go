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

func (m Manager) cachePath() string { return filepath.Join(m.Box.Dir, "pulls.json") }

// loadCache returns the last known status of each repository, however old it is.
func (m Manager) loadCache() Report {
	var old Report
	if content, err := safefs.ReadFile(os.OpenFile, m.cachePath(), maxCache); err != nil || json.Unmarshal(content, &old) != nil {
		old = Report{}
	}
	now := Report{Name: m.Box.Record.Ticket.Name}
	for _, repository := range m.Box.Record.Ticket.Repos {
		known := Status{Name: repository.Name, Branch: repository.Branch, State: Unknown}
		for _, s := range old.Repos {
			if s.Name == repository.Name && s.Branch == repository.Branch {
				known, known.Error = s, ""
			}
		}
		now.Repos = append(now.Repos, known)
	}
	return now
}

func (m Manager) saveCache(report Report) {
	if content, err := json.Marshal(report); err == nil {
		_ = safefs.WriteCache(m.cachePath(), content) // Without the cache, the forge is just asked again.
	}
}

// Status returns the state of the ticket's pull requests. If the forge does not answer in time, the result has the last
// known state and the error.
func (m Manager) Status(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	report, asked := m.loadCache(), false
	var wg sync.WaitGroup
	for i, ticketRepo := range m.Box.Record.Ticket.Repos {
		status := &report.Repos[i]
		if age := time.Since(status.Checked); age >= 0 && age < cacheTTL {
			continue
		}
		asked = true
		wg.Go(func() {
			if repository, pr, err := m.queryForge(ctx, ticketRepo); err != nil {
				status.Error = err.Error()
			} else {
				*status = repository.status(pr)
			}
		})
	}
	wg.Wait()
	if asked {
		m.saveCache(report)
	}
	return report
}

// queryForge locates a repository on its forge, and finds the pull request for its branch.
func (m Manager) queryForge(ctx context.Context, ticketRepo ticket.Repo) (*repo, pullRequest, error) {
	repository, err := newRepo(ctx, m.host(), ticketRepo)
	if err != nil {
		return nil, pullRequest{}, err
	}
	pr, err := repository.findPullRequest(ctx)
	return repository, pr, err
}
