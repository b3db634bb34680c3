package sandbox

import (
	"cmp"
	"context"
	"os"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
)

// Live is a sandbox that runs until it is stopped, for any number of commands.
type Live struct {
	in *instance
}

// Start starts a sandbox with nothing running in it. No mount can be added later, so it is furnished for every
// agent that is installed. It returns notices for the user; after an error, those of the clearing up.
func Start(ctx context.Context, o Options) (*Live, []string, error) {
	var (
		agents   []agent.Profile
		programs []string
	)
	for _, profile := range agent.All() {
		if program, err := o.Host.LookPath(profile.Name); err == nil {
			agents, programs = append(agents, profile), append(programs, program)
		}
	}
	in, err := open(ctx, o, func(o Options) *instance {
		if o.Spec.OnImage() {
			return &instance{Options: o, lasting: true, agents: agent.All()}
		}
		return &instance{Options: o, lasting: true, agents: agents, programs: programs}
	})
	if err != nil {
		// A port that is taken, say, must not cost the processes of a snapshot.
		if in.woken() && ctx.Err() == nil {
			_ = in.save(ctx)
		}
		err = cmp.Or(err, in.stop(0))
		return nil, in.reports, err
	}
	return &Live{in}, in.plan.notices, nil
}

// Launch starts the command that o asks for, and ends it after the Spec's Timeout unless that is zero. cmd gives only
// the streams, the terminal and the Key. The sandbox must have been given o by Apply.
// The caller must Finish the result, or Wait for it.
func (l *Live) Launch(ctx context.Context, o Options, cmd protocol.Command, pipes []*os.File) (*Process, error) {
	if o.Agent != nil && !l.in.furnishedFor(o.Agent) {
		return nil, errNotFurnished(o.Agent)
	}
	return l.in.launch(ctx, o, cmd, pipes)
}

// Guest is the link to the sandbox.
func (l *Live) Guest() *protocol.Client { return l.in.client }

// Stop asks every process to end, kills what is left after a moment, and returns the last reports for the user.
// With thorough it returns only when the kernel has cleared the namespaces too.
func (l *Live) Stop(thorough bool) ([]string, error) {
	l.in.thorough = thorough
	l.in.refuseCommands()
	err := l.in.stop(gracePeriod)
	return l.in.reports, err
}
