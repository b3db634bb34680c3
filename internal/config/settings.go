package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A handler says what a key does.
type handler struct {
	apply func(*builder, Setting) error
	// args is the least number of arguments. A stored entry may have been edited by hand.
	args int
	// single keys have one value, and only the last is applied.
	single bool
	// unwalled keys mean something at level none too.
	unwalled bool
	// meaning, if set, spells out for the trust prompt what an entry gives away.
	meaning func(modfile.Entry) string
}

func says(meaning string) func(modfile.Entry) string {
	return func(modfile.Entry) string { return meaning }
}

func saysFor(value, meaning string) func(modfile.Entry) string {
	return func(e modfile.Entry) string {
		if slices.ContainsFunc(e.Args, func(arg string) bool { return strings.EqualFold(arg, value) }) {
			return meaning
		}
		return ""
	}
}

// handlerOf is the table of all settings.
func handlerOf(key modfile.Key) handler {
	switch key {
	case modfile.Wall:
		return handler{apply: (*builder).wall, args: 1, single: true, meaning: func(e modfile.Entry) string {
			return cmp.Or(saysFor("kubernetes", "copies the workspace and the shares to your cluster, into a pod with SYS_ADMIN")(e),
				saysFor("docker", "starts a container with SYS_ADMIN in your engine")(e))
		}}
	case modfile.Image:
		return handler{apply: (*builder).image, args: 1, single: true, meaning: says("downloads or reads that image, and runs it inside; in a pod, as root with SYS_ADMIN")}
	case modfile.Level:
		return handler{apply: (*builder).level, args: 1, single: true, unwalled: true, meaning: saysFor("none", "NO SANDBOX AT ALL")}
	case modfile.BestEffort:
		return handler{apply: func(b *builder, _ Setting) error { b.BestEffort = true; return nil }, single: true, unwalled: true}
	case modfile.Nested:
		return handler{apply: func(b *builder, _ Setting) error { b.Nested = true; return nil }, single: true, meaning: says("opens more of the kernel")}
	case modfile.Memory, modfile.MemoryMax:
		return handler{apply: (*builder).memory, args: 1, single: true}
	case modfile.CPU:
		return handler{apply: (*builder).cpus, args: 1, single: true}
	case modfile.PIDs:
		return handler{apply: (*builder).pids, args: 1, single: true}
	case modfile.TmpSize:
		return handler{apply: (*builder).tmpSize, args: 1, single: true}
	case modfile.Timeout:
		return handler{apply: (*builder).timeout, args: 1, single: true, unwalled: true}
	case modfile.IdleTimeout:
		return handler{apply: (*builder).idleTimeout, args: 1, single: true}
	case modfile.KubeContext, modfile.KubeNamespace, modfile.KubeRuntimeClass, modfile.KubeNodeSelector:
		return handler{apply: (*builder).cluster, args: 1, single: true, meaning: says("chooses where a pod runs, under your login")}
	case modfile.KubeLinger:
		return handler{apply: (*builder).cluster, args: 1, single: true}

	case modfile.Use:
		return handler{apply: (*builder).use, args: 1}
	case modfile.Allow, modfile.Deny, modfile.Source:
		return handler{apply: (*builder).rule, args: 1}
	case modfile.Open:
		return handler{apply: (*builder).rule, meaning: says("reaches every public host")}
	case modfile.NoNetwork:
		return handler{apply: (*builder).noNetwork, single: true}
	case modfile.HostPort:
		return handler{apply: (*builder).hostPort, args: 1, meaning: says("reaches that port on your machine")}
	case modfile.Forward:
		return handler{apply: (*builder).forward, args: 1, meaning: saysFor("auto", "takes any free port on your localhost")}
	case modfile.SSHAgent:
		return handler{apply: (*builder).sshAgent, single: true}
	case modfile.Secret:
		return handler{apply: (*builder).secret, args: 2, meaning: says("sends the value of your variable to those hosts")}
	case modfile.Push:
		return handler{apply: (*builder).push, args: 2}

	case modfile.Review:
		return handler{apply: func(b *builder, _ Setting) error { b.Review = true; return nil }, single: true}
	case modfile.GitMode:
		return handler{apply: (*builder).gitMode, args: 1, single: true, meaning: saysFor("open", "can plant git hooks")}
	case modfile.Protect, modfile.Mask:
		return handler{apply: (*builder).guard, args: 1}
	case modfile.Expose:
		return handler{apply: (*builder).guard, args: 1, meaning: says("lifts a guard")}
	case modfile.Share:
		return handler{apply: (*builder).share, args: 1, meaning: func(e modfile.Entry) string {
			return cmp.Or(saysFor("rw", "reads and writes that path of yours")(e), "reads that path of yours")
		}}
	case modfile.Copy:
		return handler{apply: (*builder).copy, args: 1, meaning: says("reads that file of yours")}
	case modfile.Env:
		return handler{apply: (*builder).env, args: 1, unwalled: true, meaning: func(e modfile.Entry) string {
			if len(e.Args) == 1 || strings.Contains(e.Args[1], "${") {
				return "reads your variable"
			}
			return ""
		}}

	case modfile.OnCreate, modfile.OnUp:
		return handler{apply: (*builder).hook, args: 1, meaning: says("runs inside")}
	case modfile.Include:
		return handler{apply: (*builder).include, args: 1, unwalled: true, meaning: says("a ticket gets that repository")}

	case modfile.DefaultAgent:
		return handler{apply: (*builder).defaultAgent, args: 1, single: true, unwalled: true}
	case modfile.Instructions, modfile.AgentMemory:
		return handler{apply: (*builder).prose, args: 1}

	case modfile.Kernel:
		return handler{apply: (*builder).kernel, args: 1, single: true, meaning: says("downloads or reads that kernel, and boots it inside")}
	case modfile.Disk:
		return handler{apply: (*builder).disk, args: 1, single: true}
	}
	return handler{apply: func(_ *builder, s Setting) error {
		return s.fail(fmt.Errorf("%q is not a setting that can stand here", s.Key), "upgrade paddock")
	}}
}

// fail puts the setting's position on an error, and keeps the next step that the error already has.
func (s Setting) fail(cause error, next string) error {
	return msg.WithHint(s.Pos.Wrap(cause), cmp.Or(msg.Hint(cause), next))
}

func (s Setting) isFlag() bool { return s.Layer == LayerFlags }
