package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/wall"
)

// startBehindFirstWall tries the candidate walls in order, and starts a sandbox behind the first that is available on
// this machine. Each attempt gets its own instance from newInstance, with a Spec that names the wall. The caller must
// stop the result, even after an error.
func startBehindFirstWall(ctx context.Context, opts Options, newInstance func(Options) *instance) (*instance, error) {
	var skipped skippedWalls
	chosenByUser := opts.Spec.Wall != ""
	for _, name := range candidateWalls(opts.Spec) {
		withWall := *opts.Spec
		withWall.Wall = name
		opts.Spec = &withWall
		// The check comes first, so that the user is not asked for what a wall needs, such as an image, when the wall
		// is not even available.
		if !chosenByUser {
			if err := opts.checkWall(ctx, name); err != nil {
				skipped.add(name, err)
				continue
			}
		}
		in, err := startInstance(ctx, opts, newInstance)
		if chosenByUser || !errors.Is(err, wall.ErrUnavailable) {
			in.reportSkippedWalls(skipped, err)
			return in, err
		}
		if stopErr := in.stop(0); stopErr != nil {
			in.reports = append(in.reports, msg.Escape(stopErr.Error()))
		}
		skipped.reports = slices.Concat(skipped.reports, in.reports)
		skipped.add(name, err)
	}
	return &instance{reports: distinct(skipped.reports), cancel: func() {}}, skipped.err()
}

// skippedWalls collects the walls that were tried and found unavailable.
type skippedWalls struct {
	// firstErr is the error of the first wall, which is the preferred one.
	firstErr error
	// reasons has an entry of the form "wall: reason" for each wall.
	reasons []string
	// reports are the lines that the failed attempts had for the user, such as which changes landed after a crash.
	reports []string
}

func (s *skippedWalls) add(name spec.Wall, err error) {
	if s.firstErr == nil {
		s.firstErr = err
	}
	s.reasons = append(s.reasons, fmt.Sprintf("%s: %s", name, wall.Reason(err)))
}

// err returns the error of the first wall, followed by the reasons of the others. At least one wall must have been
// added.
func (s *skippedWalls) err() error {
	err := s.firstErr
	for _, reason := range s.reasons[1:] {
		err = fmt.Errorf("%w; nor %s", err, reason)
	}
	return err
}

// checkWall runs the quick availability check of a wall, if the wall has one.
func (o Options) checkWall(ctx context.Context, name spec.Wall) (err error) {
	if checker := Checker(name); checker != nil {
		// A check may run one of the user's programs, such as ssh, so it must not trust what a sandbox can write.
		_, err = checker.Check(ctx, o.guardedHost())
	}
	return err
}

// reportSkippedWalls tells the user why the preferred walls were not used, and passes on the reports of those attempts.
// startErr is the result of starting this instance.
func (in *instance) reportSkippedWalls(skipped skippedWalls, startErr error) {
	if len(skipped.reasons) == 0 {
		return
	}
	notice := msg.Escape(fmt.Sprintf("using the %s wall, and not %s", in.Spec.Wall, strings.Join(skipped.reasons, "; nor ")))
	if startErr == nil {
		notice += "\n  paddock doctor has the fix; pass --wall " + string(in.Spec.Wall) + " to hide this notice"
		in.plan.notices = distinct(slices.Concat([]string{notice}, skipped.reports, in.plan.notices))
		return
	}
	// Enabling the preferred wall often takes a single command, which is easier than supplying what this wall lacks,
	// such as an image.
	if fix := msg.Hint(skipped.firstErr); fix != "" {
		notice += "\n  for the " + string(spec.Native) + " wall: " + msg.Escape(fix)
	}
	// A failed start shows its reports, but not its notices.
	in.reports = distinct(slices.Concat([]string{notice}, skipped.reports, in.reports))
}

// distinct returns lines without repetitions, in their original order.
func distinct(lines []string) (kept []string) {
	for _, line := range lines {
		if !slices.Contains(kept, line) {
			kept = append(kept, line)
		}
	}
	return kept
}

// startInstance starts a new instance. If the wall finds out that its traits were wrong, and so needs a different plan,
// startInstance tries once more with another instance. The caller must stop the result, even after an error.
func startInstance(ctx context.Context, opts Options, newInstance func(Options) *instance) (*instance, error) {
	first := newInstance(opts)
	err := first.start(ctx)
	if !errors.Is(err, wall.ErrTraitsChanged) {
		return first, err
	}
	if err := first.stop(0); err != nil {
		first.reports = append(first.reports, msg.Escape(err.Error()))
	}
	in := newInstance(opts)
	if err := in.start(ctx); err != nil {
		in.reports = distinct(slices.Concat(first.reports, in.reports))
		return in, err
	}
	in.plan.notices = distinct(slices.Concat(first.reports, in.plan.notices))
	return in, nil
}
