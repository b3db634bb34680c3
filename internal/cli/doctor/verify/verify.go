// Package verify tests paddock's promises on the user's own machine. It makes decoys, runs
// the paddock binary as a probe in a real sandbox, and looks at the decoys from outside, while it runs and after.
//
// The probe aims only at files and loopback listeners that this package made.
package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// Report is the outcome of the self-test.
type Report struct {
	OK    bool       `json:"ok"`
	Level spec.Level `json:"level"`
	// Wall is the one that was built, if any.
	Wall     spec.Wall `json:"wall,omitempty"`
	Promises []Promise `json:"promises"`
}

// A Promise holds if all of its checks do.
type Promise struct {
	Name      string  `json:"name"`
	Statement string  `json:"statement"`
	OK        bool    `json:"ok"`
	Checks    []Check `json:"checks"`
}

// A Check is named by what it should find.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
}

// Options says what to test, as on the command line. What is empty has its default.
type Options struct {
	Level, Wall, Image string
}

// Run tests a sandbox, and leaves nothing behind but an image that it had to fetch.
func Run(ctx context.Context, h host.Host, o Options) (r Report, err error) {
	ground, err := trial.New(h)
	if err != nil {
		return r, err
	}
	w := &world{Ground: ground}
	defer func() { err = errors.Join(err, w.remove()) }()
	if err := w.build(o); err != nil {
		return r, err
	}
	promises := w.promises()
	if w.err != nil {
		return r, msg.WithHint(fmt.Errorf("making the decoys: %w", w.err), "set TMPDIR to a short path that you can write")
	}
	results, err := w.probe(ctx, promises)
	if err != nil {
		return r, err
	}
	r = Report{OK: true, Level: w.spec.Level, Wall: w.outcome.Wall}
	for _, p := range promises {
		verdict := Promise{Name: p.name, Statement: p.statement, OK: true}
		for _, c := range p.checks {
			ok := c.holds(results[0])
			results = results[1:]
			verdict.Checks, verdict.OK = append(verdict.Checks, Check{c.name, ok}), verdict.OK && ok
		}
		r.Promises, r.OK = append(r.Promises, verdict), r.OK && verdict.OK
	}
	return r, nil
}

// probe returns a result for each check. It then tries a start that cannot be given what it asks for.
func (w *world) probe(ctx context.Context, promises []promise) (results []result, err error) {
	var steps []step
	for _, p := range promises {
		for _, c := range p.checks {
			steps = append(steps, c.step)
		}
	}
	if w.outcome, err = w.take(ctx, w.spec, w.watch, steps); err != nil {
		return nil, err
	}
	w.look()
	if w.quarantined, err = w.Quarantined(); err != nil {
		return nil, fmt.Errorf("reading the quarantine: %w", err)
	}
	if err := json.NewDecoder(strings.NewReader(w.outcome.Output)).Decode(&results); err != nil || len(results) != len(steps) {
		said, _, _ := strings.Cut(w.outcome.Output, "\n")
		return nil, msg.WithHint(fmt.Errorf("the probe ended with status %d and no results: %.200s", w.outcome.Status, said), "run paddock doctor")
	}
	impossible, gone := w.spec, filepath.Join(w.Dir, "gone")
	impossible.Wall = w.outcome.Wall
	impossible.Shares = append([]spec.Share{{Host: gone, Guest: gone}}, w.spec.Shares...)
	_, w.refusal = w.take(ctx, impossible, nil, []step{{Do: writeFile, Target: filepath.Join(w.Dir, ranAnyway)}})
	return results, nil
}

func (w *world) take(ctx context.Context, s spec.Spec, watch trial.Watcher, steps []step) (trial.Outcome, error) {
	plan, err := json.Marshal(steps)
	if err != nil {
		return trial.Outcome{}, err
	}
	return w.RunWatched(ctx, s, watch, probeVerb, string(plan))
}
