package sandbox

import (
	"time"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/gateway"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// journal is a run's audit log.
type journal struct {
	log *audit.Log
}

func openJournal(o Options, level spec.Level) journal {
	start := audit.Event{Kind: audit.Start, Level: string(level), Path: o.Spec.Dir}
	if level != spec.None {
		start.Wall = string(o.Spec.Wall)
	}
	if o.Agent != nil {
		start.Agent = o.Agent.Name
	}
	log := audit.Open(o.Box.Dir, start, func(err error) { o.Notify(msg.Escape(err.Error())) })
	if len(o.Spec.Secrets) == 0 {
		return journal{log}
	}
	keys, _ := o.Store.Keys() // a start that needs them fails with the reason
	for _, s := range o.Spec.Secrets {
		log.Hide(o.Host.Getenv(s.From))
		log.Hide(keys[s.From])
		log.Hide(config.DotenvValue(s))
		log.Hide(o.Host.GivenFor(s.Name, s.Hosts))
	}
	return journal{log}
}

func (j journal) closeLog() error { return j.log.Close(audit.Event{Kind: audit.Stop}) }

// record opens the log, and has the end of the sandbox logged. The start's last step waits for it.
func (in *instance) record() {
	in.journal = openJournal(in.Options, in.Spec.Level)
	in.cleanups = append(in.cleanups, in.closeLog)
}

// recordCommand logs a command, and returns what logs its exit.
func (j journal) recordCommand(argv []string, of *agent.Profile) func(status int, err error) {
	command := audit.Event{Kind: audit.Command, Argv: argv}
	if of != nil {
		command.Agent = of.Name
	}
	j.log.Add(command)
	return j.recordExit()
}

func (j journal) recordExit() func(status int, err error) {
	start := time.Now()
	return func(status int, err error) {
		exit := audit.Event{Kind: audit.Exit, Status: &status, Milliseconds: time.Since(start).Milliseconds()}
		if err != nil {
			exit.Status, exit.Reason = nil, err.Error()
		}
		j.log.Add(exit)
	}
}

func (j journal) observeGuard(action, path, why string) {
	j.log.Add(audit.Event{Kind: audit.Guard, Action: action, Path: path, Reason: why})
}

func (j journal) observe(g gateway.Event) {
	e := audit.Event{
		Kind: audit.Connection, Verdict: audit.Allowed, Via: string(g.Via), Host: g.Host, Port: g.Port,
		Method: g.Method, Path: g.Path, Repository: g.Repository, Refs: g.Refs, Secrets: g.Secrets,
		Sent: g.Sent, Received: g.Received, Milliseconds: g.Duration.Milliseconds(),
		Rule: g.Rule, Layer: g.Layer, Origin: g.Origin, Reason: g.Reason, Allow: g.Allow,
	}
	if g.Status != 0 {
		e.Status = new(g.Status)
	}
	if g.Repository != "" {
		e.Kind = audit.Push
	} else if g.Method != "" {
		e.Kind = audit.Request
	}
	switch g.Kind {
	case gateway.Connected, gateway.Inspected, gateway.Requested, gateway.Pushed:
	case gateway.Refused:
		e.Verdict = audit.Refused
	case gateway.Cut:
		e.Verdict, e.Reason = audit.Refused, "cut: "+g.Reason
	case gateway.Unreachable, gateway.ProxyFailed, gateway.Distrusted, gateway.Abandoned:
		e.Verdict = audit.Failed
	case gateway.Closed:
		// The line that opened the connection has its grounds.
		e.Kind, e.Rule, e.Layer, e.Origin = audit.Close, "", "", ""
	case gateway.Signed:
		e.Kind = audit.Sign
	case gateway.Renewed:
		if e.Kind = audit.Renew; g.Reason != "" {
			e.Verdict = audit.Failed
		}
	}
	if e.Allow == nil {
		e.Remedy = g.Remedy
	}
	j.log.Add(e)
}
