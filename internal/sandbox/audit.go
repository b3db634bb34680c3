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

// An auditLog writes the events of one run of a sandbox to the sandbox's audit log.
type auditLog struct {
	log *audit.Log
}

// openAuditLog logs the start of a run. It registers the values of the Spec's secrets, so that the log never shows
// them.
func openAuditLog(o Options, level spec.Level) auditLog {
	start := audit.Event{Kind: audit.Start, Level: string(level), Path: o.Spec.Dir}
	if level != spec.None {
		start.Wall = string(o.Spec.Wall)
	}
	if o.Agent != nil {
		start.Agent = o.Agent.Name
	}
	log := audit.Open(o.Box.Dir, start, func(err error) { o.Notify(msg.Escape(err.Error())) })
	if len(o.Spec.Secrets) == 0 {
		return auditLog{log}
	}
	// The error is ignored here, because a start that needs the keys fails later with the same error.
	keys, _ := o.Store.Keys()
	for _, s := range o.Spec.Secrets {
		log.Redact(o.Host.Getenv(s.From))
		log.Redact(keys[s.From])
		log.Redact(config.DotenvValue(s))
		log.Redact(o.Host.GivenFor(s.Name, s.Hosts))
	}
	return auditLog{log}
}

// closeLog logs the end of the run and closes the log.
func (j auditLog) closeLog() error { return j.log.Close(audit.Event{Kind: audit.Stop}) }

// openLog opens the audit log, and arranges for stop to close it. The log opens in the background, and the last step of
// start waits for the result.
func (in *instance) openLog() {
	in.auditLog = openAuditLog(in.Options, in.Spec.Level)
	in.cleanups = append(in.cleanups, in.closeLog)
}

// recordCommand logs a command, and returns a function that logs its exit. profile is nil unless the command is an
// agent.
func (j auditLog) recordCommand(argv []string, profile *agent.Profile) func(status int, err error) {
	command := audit.Event{Kind: audit.Command, Argv: argv}
	if profile != nil {
		command.Agent = profile.Name
	}
	j.log.Add(command)
	return j.recordExit()
}

// recordExit returns a function that logs a command's exit, with the time that has passed since this call.
func (j auditLog) recordExit() func(status int, err error) {
	start := time.Now()
	return func(status int, err error) {
		exit := audit.Event{Kind: audit.Exit, Status: &status, Milliseconds: time.Since(start).Milliseconds()}
		if err != nil {
			exit.Status, exit.Reason = nil, err.Error()
		}
		j.log.Add(exit)
	}
}

// recordGuardEvent logs what the gate did with a path.
func (j auditLog) recordGuardEvent(action, path, why string) {
	j.log.Add(audit.Event{Kind: audit.Guard, Action: action, Path: path, Reason: why})
}

// recordGatewayEvent translates an event of the gateway into an entry of the log.
func (j auditLog) recordGatewayEvent(g gateway.Event) {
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
		// The entry for the opening of the connection already names the rule.
		e.Kind, e.Rule, e.Layer, e.Origin = audit.Close, "", "", ""
	case gateway.Signed:
		e.Kind = audit.Sign
	case gateway.Renewed:
		e.Kind = audit.Renew
		if g.Reason != "" {
			e.Verdict = audit.Failed
		}
	}
	if e.Allow == nil {
		e.Remedy = g.Remedy
	}
	j.log.Add(e)
}
