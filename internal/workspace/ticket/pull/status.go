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
	cacheLife = time.Minute
	// statusPatience is how long Status waits for the forge.
	statusPatience = 5 * time.Second
	maxCache       = 1 << 20
)

// State is how far a repository's branch has come.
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
	// Checked is when the forge last answered, and Error what has gone wrong since.
	Checked time.Time `json:"checked,omitzero"`
	Error   string    `json:"error,omitempty"`
}

func (r *repo) status(q request) Status {
	return Status{Name: r.Name, Branch: r.Branch, State: q.state(), URL: r.url(q), Checked: time.Now().UTC()}
}

func (d Desk) cache() string { return filepath.Join(d.Box.Dir, "pulls.json") }

// remembered returns what was last learnt, however long ago.
func (d Desk) remembered() Report {
	var old Report
	if content, err := safefs.ReadFile(os.OpenFile, d.cache(), maxCache); err != nil || json.Unmarshal(content, &old) != nil {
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

func (d Desk) remember(report Report) {
	if content, err := json.Marshal(report); err == nil {
		_ = safefs.WriteCache(d.cache(), content) // without it, the forge is asked again
	}
}

// Status describes the ticket. Where the forge does not answer soon, it gives the last answer and the reason.
func (d Desk) Status(ctx context.Context) Report {
	ctx, cancel := context.WithTimeout(ctx, statusPatience)
	defer cancel()
	report, asked := d.remembered(), false
	var wg sync.WaitGroup
	for i, of := range d.Box.Record.Ticket.Repos {
		s := &report.Repos[i]
		if age := time.Since(s.Checked); age >= 0 && age < cacheLife {
			continue
		}
		asked = true
		wg.Go(func() {
			if r, q, err := d.ask(ctx, of); err != nil {
				s.Error = err.Error()
			} else {
				*s = r.status(q)
			}
		})
	}
	if wg.Wait(); asked {
		d.remember(report)
	}
	return report
}

func (d Desk) ask(ctx context.Context, of ticket.Repo) (*repo, request, error) {
	r, err := locate(ctx, d.host(), of)
	if err != nil {
		return nil, request{}, err
	}
	q, err := r.find(ctx)
	return r, q, err
}
