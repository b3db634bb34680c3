package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/layout"
	"github.com/paddock-sandbox/paddock/internal/text"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

const (
	// runningFile, in the state directory, is locked by every run that relies on the baseline.
	runningFile = "running"
	// maxReports bounds the lines of each kind, so that a flood of one kind hides no other.
	maxReports = 10
	// clockSlack is how far a file's time stamps can lag behind the clock.
	clockSlack = 10 * time.Millisecond
)

// A Guard keeps a workspace's guards in force for one run.
type Guard struct {
	Workspace
	host     host.Host
	stateDir string
	// running is nil where the sandbox cannot write the workspace. Then nothing is moved.
	running *os.File
	base    baseline
	first   *planner

	watcher *watcher

	// mu is held for each look at the workspace while the watcher runs. It covers base and all below.
	mu sync.Mutex
	// quiet is set if no name can have appeared in any directory that the start looked at.
	quiet bool
	// joined is set if another run was there first.
	joined bool

	kinds    map[string]int
	reports  []string
	more     bool
	replaced []string
	// told holds the lasting conditions that have been reported.
	told set
}

// Guard sweeps up after a run that crashed, and then plans this one. The caller must close the plan's Guard.
func (w Workspace) Guard(ctx context.Context, h host.Host, stateDir string) (plan Plan, err error) {
	g := &Guard{Workspace: w, host: h, stateDir: stateDir}
	if g.running, err = os.OpenFile(filepath.Join(stateDir, runningFile), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return Plan{}, err
	}
	if err := inTurn(stateDir, func() (err error) { plan, err = g.open(ctx); return err }); err != nil {
		g.running.Close()
		return Plan{Notices: plan.Notices}, err
	}
	if w.Frozen {
		g.running.Close()
		g.running = nil
	}
	plan.Guard = g
	return plan, nil
}

func (g *Guard) open(ctx context.Context) (Plan, error) {
	since := time.Now().Add(-clockSlack)
	before, unswept, err := loadBaseline(g.stateDir)
	if err != nil {
		return Plan{}, err
	}
	alone := flock(g.running, unix.LOCK_EX|unix.LOCK_NB) == nil
	var swept []string
	if unswept && alone {
		if swept, err = g.sweepCrashed(before); err != nil {
			return Plan{Notices: swept}, err
		}
	}
	plan, p, err := g.plan(ctx, g.host, g.stateDir)
	if plan.Notices = append(swept, plan.Notices...); err != nil {
		return plan, err
	}
	g.first, g.base = p, p.baseline
	g.base.since, g.base.guards = since, g.Guards
	if g.Frozen {
		return plan, flock(g.running, unix.LOCK_UN)
	}
	if g.joined = unswept && !alone; g.joined {
		// What the other run has made is not the user's. Only this run's own rules can add to what is known.
		other := Workspace{Root: g.Root, Guards: before.guards}
		for path := range p.known {
			if g.asked(path) == layout.Protect && other.asked(path) == "" && classify(path) == "" && !before.absent.holds(path) {
				before.known[path] = true
			}
		}
		g.base = before
	}
	return plan, errors.Join(flock(g.running, unix.LOCK_SH), g.base.save(g.stateDir))
}

// sweepCrashed sweeps by the baseline that another run has left.
func (g *Guard) sweepCrashed(before baseline) (swept []string, _ error) {
	crashed := &Guard{Workspace: g.Workspace, host: g.host, stateDir: g.stateDir, running: g.running, base: before}
	crashed.Guards = before.guards
	err := crashed.sweep(false, true)
	if swept = crashed.summary(); len(swept) > 0 {
		swept = slices.Insert(swept, 0, "the last run here did not end cleanly")
	}
	return swept, err
}

// Report sweeps the workspace while the sandbox goes on, and returns the lines that no earlier call has, already escaped.
// It may be called from any goroutine, between Watch and Close.
func (g *Guard) Report() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w := g.watcher; w != nil && w.err != nil {
		g.replaced = append(g.replaced, "every process in the sandbox was ended: "+text.Escape(w.err.Error()))
		w.err = nil
	}
	if g.running == nil {
		return g.summary()
	}
	err := inTurn(g.stateDir, func() (err error) {
		if err := g.refresh(); err != nil {
			return err
		}
		g.compare()
		for range maxTries {
			if err = g.sweep(g.watcher.silent(), false); err == nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return append(g.summary(), "the sweep failed, so run no git command or agent here outside the sandbox: "+text.Escape(err.Error()))
	}
	return g.summary()
}

// Close sweeps the workspace, in which no process of this run may be left. It returns lines for the user, already escaped.
func (g *Guard) Close() (reports []string, err error) {
	g.Stop(false)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watcher != nil {
		err = g.watcher.err
	}
	if g.running == nil {
		return g.summary(), err
	}
	defer func() { g.running.Close(); g.running = nil }()
	sweepErr := inTurn(g.stateDir, func() error {
		if err := g.refresh(); err != nil {
			return err
		}
		g.compare()
		last := flock(g.running, unix.LOCK_EX|unix.LOCK_NB) == nil
		return errors.Join(g.sweep(g.quiet, last), flock(g.running, unix.LOCK_UN))
	})
	if sweepErr != nil {
		err = sweepErr
	}
	return g.summary(), err
}

// refresh learns what has been restored, and what other runs have added.
func (g *Guard) refresh() error {
	b, ok, err := loadBaseline(g.stateDir)
	if ok {
		maps.Copy(g.base.known, b.known)
	}
	return err
}

// sweep takes out all that was planted. If it fails the baseline stays, and the next start tries again.
func (g *Guard) sweep(quiet, last bool) error {
	_, err := g.survey(true, func(p *planner) {
		if quiet {
			p.passed = g.first.passed
			// The watch does not hear of a write to an index, nor of a link deep in a git directory.
			for top := range g.first.repos {
				p.guardRepo(top)
			}
			for dir := range g.base.repos {
				p.takeLinks(dir)
			}
		} else {
			p.guardAll()
		}
		p.searchDeep()
	})
	if err != nil || !last {
		return err
	}
	quarantine.In(g.stateDir).Settle()
	if err := os.Remove(filepath.Join(g.stateDir, baselineFile)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// survey runs look on a planner that takes out what is not in the baseline.
func (g *Guard) survey(final bool, look func(*planner)) (*planner, error) {
	p := g.newPlanner(g.host, g.stateDir)
	defer p.close()
	if g.first != nil {
		p.listings = g.first.listings
	}
	if p.run, p.final = g, final; p.err == nil {
		look(p)
	}
	if p.err == nil && p.stuck != nil {
		p.err = hint.With(p.stuck, "remove that path before you run git or an agent there")
	}
	return p, p.err
}

func (g *Guard) report(format string, args ...any) {
	if g.kinds == nil {
		g.kinds = map[string]int{}
	}
	switch line := fmt.Sprintf(format, args...); {
	case slices.Contains(g.reports, line):
	case g.kinds[format] < maxReports:
		g.kinds[format]++
		g.reports = append(g.reports, line)
	default:
		g.more = true
	}
}

// reportOnce is for what every later look would find again.
func (g *Guard) reportOnce(format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if g.told[line] {
		return
	}
	if g.told == nil || len(g.told) >= maxScanNames {
		g.told = set{}
	}
	g.told[line] = true
	g.report(format, args...)
}

// summary returns the lines since its last call.
func (g *Guard) summary() []string {
	lines := slices.Concat(g.replaced, g.reports)
	if g.more {
		lines = append(lines, "and more about the workspace: `paddock restore` lists all that is in quarantine")
	}
	g.kinds, g.reports, g.more, g.replaced = nil, nil, false, nil
	return lines
}
