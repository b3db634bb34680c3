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

// Walls lists those that this paddock can build, given the machine for it.
func Walls() []spec.Wall {
	all := walls()
	return slices.DeleteFunc(spec.Walls(), func(name spec.Wall) bool { return all[name] == nil })
}

// Checker returns the wall's own quick check, or nil if a start is the way to find out.
func Checker(name spec.Wall) wall.Checker {
	checker, _ := walls()[name].(wall.Checker)
	return checker
}

// open starts an instance behind the first of the candidates that this machine can build. Each try has an
// instance of its own, from fresh, whose Spec names the wall. The caller must stop the result, even after an error.
func open(ctx context.Context, o Options, fresh func(Options) *instance) (*instance, error) {
	var (
		first           error
		passed, reports []string
	)
	names, named := candidates(o.Spec), o.Spec.Wall != ""
	for _, name := range names {
		s := *o.Spec
		s.Wall, o.Spec = name, &s
		var err error
		// What a wall would need, such as an image, is not asked for unless the wall is there.
		if !named {
			err = o.check(ctx, name)
		}
		if err == nil {
			var in *instance
			if in, err = startInstance(ctx, o, fresh); !errors.Is(err, wall.ErrUnavailable) || named {
				in.tell(passed, reports, first, err)
				return in, err
			}
			if stopErr := in.stop(0); stopErr != nil {
				in.reports = append(in.reports, msg.Escape(stopErr.Error()))
			}
			reports = slices.Concat(reports, in.reports)
		}
		if first == nil {
			first = err
		}
		passed = append(passed, fmt.Sprintf("%s: %s", name, wall.Reason(err)))
	}
	for _, reason := range passed[1:] {
		first = fmt.Errorf("%w; nor %s", first, reason)
	}
	return &instance{reports: distinct(reports), cancel: func() {}}, first
}

func (o Options) check(ctx context.Context, name spec.Wall) (err error) {
	if checker := Checker(name); checker != nil {
		// A check may run a program of the user's, such as ssh.
		o.Host.Untrusted = append(o.Spec.Writable(), o.Store.State)
		_, err = checker.Check(ctx, o.Host)
	}
	return err
}

// tell says why the wall is not the first, and what the earlier tries had to report, such as what landed after a crash.
// first is why the first wall was refused, and err why this one did not start.
func (in *instance) tell(passed, reports []string, first, err error) {
	if len(passed) == 0 {
		return
	}
	notice := msg.Escape(fmt.Sprintf("using the %s wall, and not %s", in.Spec.Wall, strings.Join(passed, "; nor ")))
	if err != nil { // then no notice is shown
		// Getting the first wall is often one command, where this one asks for an image.
		if fix := msg.Hint(first); fix != "" {
			notice += "\n  for the " + string(spec.Native) + " wall: " + msg.Escape(fix)
		}
		in.reports = distinct(slices.Concat([]string{notice}, reports, in.reports))
		return
	}
	notice += "\n  paddock doctor has the fix; with --wall " + string(in.Spec.Wall) + " this is not said"
	in.plan.notices = distinct(slices.Concat([]string{notice}, reports, in.plan.notices))
}

func distinct(lines []string) (kept []string) {
	for _, line := range lines {
		if !slices.Contains(kept, line) {
			kept = append(kept, line)
		}
	}
	return kept
}

// Wall names the wall that the sandbox is behind.
func (l *Live) Wall() spec.Wall { return l.in.Spec.Wall }
