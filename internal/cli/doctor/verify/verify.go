// Package verify implements `paddock verify`, which tests paddock's promises on the user's own machine. It creates
// decoy files and listeners, and runs the paddock binary as a probe in a real sandbox. It then inspects the decoys
// from outside, both while the probe runs and afterwards.
//
// Start reading at Run. promises.go lists what is checked, fixture.go creates the decoys, and probe.go is the code
// that runs inside. The probe touches only files and loopback listeners that this package created.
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
	// Wall is the wall that was built. It is empty at level none.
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

// A Check is one test of a promise. Its name states the expected result.
type Check struct {
	Name string `json:"name"`
	OK   bool   `json:"ok"`
}

// Options holds the flags of `paddock verify`. An empty field means the default.
type Options struct {
	Level, Wall, Image string
}

// Run tests a sandbox. It leaves nothing behind, except for an image that it had to fetch.
func Run(ctx context.Context, h host.Host, o Options) (report Report, err error) {
	env, err := trial.New(h)
	if err != nil {
		return report, err
	}
	fx := &fixture{TempEnv: env}
	defer func() { err = errors.Join(err, fx.remove()) }()
	if err := fx.setUp(o); err != nil {
		return report, err
	}
	promises := fx.promises()
	if fx.err != nil {
		return report, msg.WithHint(fmt.Errorf("making the decoys: %w", fx.err), "set TMPDIR to a short path that you can write")
	}
	results, err := fx.probe(ctx, promises)
	if err != nil {
		return report, err
	}
	return fx.report(promises, results), nil
}

// report evaluates every check. The results hold one element for each check, in order.
func (fx *fixture) report(promises []promise, results []result) Report {
	report := Report{OK: true, Level: fx.spec.Level, Wall: fx.outcome.Wall}
	for _, p := range promises {
		verdict := Promise{Name: p.name, Statement: p.statement, OK: true}
		for _, c := range p.checks {
			ok := c.holds(results[0])
			results = results[1:]
			verdict.Checks = append(verdict.Checks, Check{Name: c.name, OK: ok})
			verdict.OK = verdict.OK && ok
		}
		report.Promises = append(report.Promises, verdict)
		report.OK = report.OK && verdict.OK
	}
	return report
}

// probe runs the steps of all checks in one sandbox, and returns one result for each check.
func (fx *fixture) probe(ctx context.Context, promises []promise) (results []result, err error) {
	var steps []step
	for _, p := range promises {
		for _, c := range p.checks {
			steps = append(steps, c.step)
		}
	}
	if fx.outcome, err = fx.runSteps(ctx, fx.spec, fx.watch, steps); err != nil {
		return nil, err
	}
	fx.scanWorkspace()
	if fx.quarantined, err = fx.Quarantined(); err != nil {
		return nil, fmt.Errorf("reading the quarantine: %w", err)
	}
	if err := json.NewDecoder(strings.NewReader(fx.outcome.Output)).Decode(&results); err != nil || len(results) != len(steps) {
		firstLine, _, _ := strings.Cut(fx.outcome.Output, "\n")
		return nil, msg.WithHint(fmt.Errorf("the probe ended with status %d and no results: %.200s", fx.outcome.Status, firstLine), "run paddock doctor")
	}
	fx.tryImpossibleStart(ctx)
	return results, nil
}

// tryImpossibleStart starts a sandbox with a share that does not exist. The start must fail without running its command.
func (fx *fixture) tryImpossibleStart(ctx context.Context) {
	gone := filepath.Join(fx.Dir, "gone")
	impossible := fx.spec
	impossible.Wall = fx.outcome.Wall
	impossible.Shares = append([]spec.Share{{Host: gone, Guest: gone}}, fx.spec.Shares...)
	_, fx.refusedStart = fx.runSteps(ctx, impossible, nil, []step{{Do: writeFile, Target: filepath.Join(fx.Dir, mustNotRunFile)}})
}

// runSteps starts the probe in a sandbox, with the steps as its argument.
func (fx *fixture) runSteps(ctx context.Context, s spec.Spec, watch trial.Watcher, steps []step) (trial.Outcome, error) {
	plan, err := json.Marshal(steps)
	if err != nil {
		return trial.Outcome{}, err
	}
	return fx.RunWatched(ctx, s, watch, probeVerb, string(plan))
}
