// Package doctor finds out what this machine can do, by starting real sandboxes.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// patience is how long one trial may run.
const patience = 30 * time.Second

// Status is the result of a Check.
type Status string

// The statuses.
const (
	OK     Status = "ok"
	Gap    Status = "gap"    // sandboxes work, but without this
	Absent Status = "absent" // a wall that cannot be built, or an agent that is not installed
	Failed Status = "failed" // no sandbox can be built
)

// A Check is one finding. Its texts are not escaped.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix may have several lines.
	Fix string `json:"fix,omitempty"`
}

// Report is all that was found. OK says whether a sandbox can be built.
type Report struct {
	OK     bool    `json:"ok"`
	Checks []Check `json:"checks"`
}

// Examine makes a Report, and leaves nothing behind.
func Examine(ctx context.Context, h host.Host) (r Report, err error) {
	ground, err := trial.New(h)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, ground.Remove()) }()

	walls := make(chan []Wall, 1)
	go func() { walls <- Walls(ctx, h) }()
	out, err := try(ctx, ground, nil, "version")
	if r.OK = err == nil; r.OK {
		r.Checks = []Check{{Name: "sandbox", Status: OK, Detail: "a command ran behind the " + string(out.Wall) + " wall"}}
		// A machine's kernel is root's to use. Elsewhere nothing would have run without the filter.
		if out.Wall != spec.VM {
			r.Checks = append(r.Checks, Check{Name: "seccomp", Status: OK, Detail: "system calls are filtered"}, landlock(out.Abilities.Landlock))
		}
		r.Checks = append(r.Checks, capture(*out.Abilities))
		r.Checks = append(r.Checks, options(ctx, ground)...)
	} else {
		r.Checks = []Check{{Name: "sandbox", Status: Failed, Detail: err.Error(), Fix: msg.Hint(err)}}
	}
	for _, w := range <-walls {
		c := Check{Name: string(w.Name), Status: Absent, Detail: w.Detail, Fix: w.Fix}
		if w.Available {
			c.Status = OK
		}
		r.Checks = append(r.Checks, c)
	}
	r.Checks = append(r.Checks, state(h), git(ctx, h))
	r.Checks = append(r.Checks, agents(h)...)
	return r, nil
}

func try(ctx context.Context, ground *trial.Ground, flags []config.Flag, args ...string) (trial.Outcome, error) {
	s, err := ground.Resolve(patience, flags...)
	if err != nil {
		return trial.Outcome{}, err
	}
	out, err := ground.Run(ctx, s, args...)
	if err == nil && out.Status != 0 {
		said, _, _ := strings.Cut(out.Output, "\n")
		err = fmt.Errorf("the command inside ended with status %d: %s", out.Status, said)
	}
	return out, err
}

func landlock(abi int) Check {
	c := Check{Name: "landlock", Status: Gap, Detail: fmt.Sprintf("version %d", abi), Fix: "use a newer kernel"}
	const sockets = "a program inside can connect to a host's Unix socket that lies in a share"
	switch {
	case abi == 0:
		c.Detail = "not available: the mounts alone guard the files, and " + sockets
		c.Fix = "use Linux 5.19 or later, with landlock in its lsm= list; a container's seccomp filter must allow it"
	case abi < 2:
		c.Detail += " is too old to use: the mounts alone guard the files, and " + sockets
	case abi < 9:
		c.Detail += " backs up the mounts, but before version 9 " + sockets
		c.Fix = "keep the sockets of host programs out of shares, or use a newer kernel"
	default:
		c.Status, c.Fix = OK, ""
	}
	return c
}

func capture(a protocol.Abilities) Check {
	if a.Uncaptured == "" {
		return Check{Name: "capture", Status: OK, Detail: "programs reach the gateway with no proxy settings"}
	}
	return Check{
		Name: "capture", Status: Gap, Detail: "only programs that honour the proxy variables reach the network: " + a.Uncaptured,
		Fix: a.CaptureFix(),
	}
}

// options tries each flag that needs more of the machine.
func options(ctx context.Context, ground *trial.Ground) (checks []Check) {
	for _, o := range []struct {
		name, value, verb, fix string
	}{
		{name: "memory", value: "1GiB", verb: "version"},
		{name: "cpus", value: "1", verb: "version"},
		{name: "pids", value: "1024", verb: "version"},
		{name: "nested", verb: nestVerb, fix: "raise user.max_user_namespaces with sysctl, or lift the security policy that forbids them"},
	} {
		c := Check{Name: o.name, Status: OK, Detail: "--" + o.name + " works"}
		if _, err := try(ctx, ground, []config.Flag{{Name: o.name, Value: o.value}}, o.verb); err != nil {
			if c.Status, c.Detail, c.Fix = Gap, err.Error(), msg.Hint(err); c.Fix == "" {
				c.Fix = o.fix
			}
		}
		checks = append(checks, c)
	}
	return checks
}
