package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sandbox/hostfs"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// gracePeriod is how long a process that must end has between being asked and being killed.
const gracePeriod = 2 * time.Second

// ErrTimeout reports a command that was ended for running too long.
var ErrTimeout = errors.New("the command timed out")

// ErrStopped reports a start or a command that a stop of the sandbox has cut short.
var ErrStopped = msg.WithHint(errors.New("the sandbox was stopped"), "run the command again")

func timedOut(timeout time.Duration) error {
	return msg.WithHint(fmt.Errorf("%w after %v", ErrTimeout, timeout), "give it longer with --timeout")
}

// command fills in the program and the environment that o asks for, and returns notices. o may be a later user's.
func (in *instance) command(o Options, cmd *protocol.Command) ([]string, error) {
	launch := agent.Launch{Argv: o.Args}
	if o.Shell {
		launch.Argv = append([]string{lookUp(in.plan.env, "SHELL")}, o.Args...)
	} else if o.Agent != nil {
		err := in.withSetup(o, func(s agent.Setup) (err error) {
			launch, err = o.Agent.Command(s)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	s := o.Spec
	launch.Notices = append(launch.Notices, in.borrow(o)...)
	env := slices.Concat(hostfs.Personal(in.plan.env, o.Host), launch.Env, []spec.Var{{Name: "PWD", Value: s.Dir}}, s.AgentEnv, s.Env)
	for _, secret := range s.Secrets {
		env = append(env, spec.Var{Name: secret.Name, Value: in.Box.StandIn(secret.Name)})
	}
	cmd.Argv, cmd.Env, cmd.Dir = launch.Argv, environ(env), s.Dir
	return launch.Notices, nil
}

func (in *instance) withSetup(o Options, use func(agent.Setup) error) error {
	home, err := os.OpenRoot(in.Box.Home())
	if err != nil {
		return fmt.Errorf("opening the sandbox's home: %w", err)
	}
	defer home.Close()
	standIns := map[string]string{}
	for _, secret := range o.Spec.Secrets {
		standIns[secret.Name] = in.Box.StandIn(secret.Name)
	}
	o.Host.Untrusted = in.Host.Untrusted
	return use(agent.Setup{
		Spec: o.Spec, Host: agent.Given(o.Host, o.Spec.AgentGiven), Home: home, StandIns: standIns, Withheld: in.withheld(), Safe: o.Safe, Args: o.Args,
	})
}

// A Process is a command that has been started.
type Process struct {
	*protocol.Process
	in      *instance
	of      *agent.Profile
	timeout time.Duration
	timer   *time.Timer
	ended   chan struct{}
	logExit func(int, error)
}

// launch is how every command behind a wall starts. Its notices go to o's Notify, if there is one.
func (in *instance) launch(ctx context.Context, o Options, cmd protocol.Command, pipes []*os.File) (*Process, error) {
	notices, err := in.command(o, &cmd)
	if err != nil {
		return nil, err
	}
	if o.Notify != nil {
		o.notifyAll(notices...)
	}
	// An agent's set-up and its conversations are written to the home after the start.
	if err := in.sendChanges(ctx, !in.lasting && in.Agent == nil && !in.Shell); err != nil {
		return nil, err
	}
	in.launching.RLock()
	defer in.launching.RUnlock()
	if in.stopping {
		return nil, ErrStopped
	}
	p := &Process{in: in, of: o.Agent, timeout: o.Spec.Timeout, logExit: in.recordCommand(cmd.Argv, o.Agent)}
	if p.Process, err = in.client.Start(ctx, cmd, pipes); err != nil {
		err = in.enclosure.Explain(err)
		if p.agentOnImage() && (errors.Is(err, protocol.ErrNotFound) || errors.Is(err, protocol.ErrNotExecutable)) {
			err = p.of.NotInImage(err)
		}
		p.logExit(0, err)
		return nil, err
	}
	return in.follow(ctx, p), nil
}

// refuseCommands waits for the commands that are starting, and lets no other start. One that started after the guest had
// killed the rest would be writing during the gate's last pass. A guest that does not answer loses its link.
func (in *instance) refuseCommands() {
	defer time.AfterFunc(shutdownPatience, func() { in.client.Close() }).Stop()
	in.launching.Lock()
	defer in.launching.Unlock()
	in.stopping = true
}

// follow completes a Process that runs.
func (in *instance) follow(ctx context.Context, p *Process) *Process {
	if p.in, p.ended = in, make(chan struct{}); p.timeout > 0 {
		p.timer = time.AfterFunc(p.timeout, func() { p.End(ctx, "TERM") })
	}
	return p
}

func (p *Process) agentOnImage() bool { return p.of != nil && p.in.Spec.OnImage() }

// End asks the command to end, and then kills it with all that it started.
// A link that fails here fails Next too.
func (p *Process) End(ctx context.Context, ask protocol.Signal) {
	ctx, cancel := context.WithTimeout(ctx, gracePeriod+shutdownPatience)
	defer cancel()
	_ = p.Signal(ctx, ask)
	select {
	case <-p.ended:
	case <-time.After(gracePeriod):
		_ = p.Signal(ctx, protocol.Kill)
	}
	// Root in a machine can have the guest say yes, and do nothing.
	if p.in.machine() != nil && !p.in.lasting {
		select {
		case <-p.ended:
		case <-ctx.Done():
			p.in.client.Close()
		}
	}
}

// Wait is Finish for a command that has no terminal. When ctx ends, it kills the command with all that it started.
func (p *Process) Wait(ctx context.Context) (int, error) {
	killed := make(chan struct{})
	spare := context.AfterFunc(ctx, func() {
		defer close(killed)
		_ = p.Signal(context.WithoutCancel(ctx), protocol.Kill) // a link that fails here fails Next too
	})
	event, err := p.Next()
	for err == nil && event.Exit == nil {
		event, err = p.Next()
	}
	if !spare() {
		<-killed
	}
	if err != nil {
		return p.Finish(0, err)
	}
	return p.Finish(int(*event.Exit), nil)
}

// Finish takes the command's status, or the error that came in its place, and returns what the user is told.
func (p *Process) Finish(status int, err error) (int, error) {
	close(p.ended)
	p.Close()
	expired := p.timer != nil && !p.timer.Stop()
	if err != nil && p.in.asleep.Load() {
		return 0, ErrAsleep
	}
	if expired {
		status, err = 0, timedOut(p.timeout)
	} else if err != nil {
		err = p.in.enclosure.Explain(err)
	} else if status == statusNotFound && p.agentOnImage() {
		err = p.of.NotInImage(fmt.Errorf("its interpreter or a library: %w", protocol.ErrNotFound))
	}
	if m := p.in.machine(); m != nil && err == nil {
		m.Sync(context.Background())
	}
	p.logExit(status, err)
	if p.in.lasting { // any other is about to stop
		err = cmp.Or(err, p.in.landChanges())
	}
	return status, err
}
