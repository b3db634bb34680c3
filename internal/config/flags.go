package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Flag is one flag that shapes a sandbox, as it was typed.
type Flag struct {
	Name, Value string
}

func (f Flag) String() string { return strings.TrimSpace("--" + f.Name + " " + f.Value) }

// A FlagKind describes a flag.
type FlagKind struct {
	Name, Short string
	// Usage has the value's name in backquotes, unless the flag is a switch.
	Usage string
	key   modfile.Key
	reach reach
	// differs is set for a flag that is fixed.
	differs difference
	// split turns the value into the arguments that a file would have. Without it, it is the one argument.
	split func(h host.Host, dir, value string) ([]string, error)
}

// IsSwitch reports whether the flag takes no value.
func (k FlagKind) IsSwitch() bool { return !strings.Contains(k.Usage, "`") }

// FlagKinds lists the flags that shape a sandbox.
func FlagKinds() []FlagKind {
	return []FlagKind{
		{Name: "allow", key: modfile.Allow, reach: live, Usage: "allow a `RULE`: NAME, *.NAME, an address or a range, with an optional :PORT"},
		{Name: "deny", key: modfile.Deny, reach: live, Usage: "deny a `RULE`; a name covers all below it"},
		{Name: "no-network", key: modfile.NoNetwork, reach: live, Usage: "allow no host, except an agent's own API"},
		{Name: "open-network", key: modfile.Open, reach: live, Usage: "allow every public host, once you have confirmed it on a terminal"},
		{Name: "secret", key: modfile.Secret, reach: live, split: splitSecret, Usage: "keep a variable's value outside, and send it only to these hosts: `NAME@HOST[,HOST]`"},
		{Name: "env", key: modfile.Env, reach: own, split: splitVar, Usage: "set a variable inside, by default to your value: `NAME[=VALUE]`"},
		{Name: "share", key: modfile.Share, split: splitShare, Usage: "show a path inside, read-only unless :rw: `PATH[:GUEST][:rw]`",
			differs: inList("share", func(s *spec.Spec) []spec.Share { return s.Shares })},
		{Name: "protect", key: modfile.Protect, Usage: "make a `PATH` or pattern in the workspace read-only",
			differs: inList("guard", func(s *spec.Spec) []string { return s.Guards.Protect })},
		{Name: "mask", key: modfile.Mask, Usage: "keep a `PATH` or pattern in the workspace out of the sandbox",
			differs: inList("mask", func(s *spec.Spec) []string { return s.Guards.Mask })},
		{Name: "expose", key: modfile.Expose, Usage: "lift the guard from a `PATH` or pattern",
			differs: inList("exception", func(s *spec.Spec) []string { return s.Guards.Expose })},
		{Name: "review", key: modfile.Review, Usage: "hold every change in the sandbox's copy until paddock sync",
			differs: inValue("%v", func(s *spec.Spec) bool { return s.Review })},
		{Name: "git", key: modfile.GitMode, Usage: "the repository's `MODE`: guarded (the default), hidden or open",
			differs: inValue("the mode %s", func(s *spec.Spec) spec.GitMode { return s.Guards.Git })},
		{Name: "host-port", key: modfile.HostPort, reach: live, Usage: "make this `PORT` of your localhost appear inside"},
		{Name: "publish", Short: "p", key: modfile.Forward, reach: live, Usage: "publish a port of the sandbox on your localhost: `HOST[:GUEST]`; or auto for every server, as with an agent, or no-auto"},
		{Name: "ssh-agent", key: modfile.SSHAgent, Usage: "let the sandbox sign with your ssh agent; the keys stay outside",
			differs: inValue("the agent at %s", func(s *spec.Spec) string { return s.SSHAgent })},
		{Name: "wall", key: modfile.Wall, Usage: "the `WALL`: native, bwrap, docker (Podman too), vm or kubernetes (default: native, else bwrap, else docker)",
			differs: inValue("the wall %s", func(s *spec.Spec) spec.Wall { return s.Wall })},
		{Name: "image", key: modfile.Image, Usage: "take the system inside from an `IMAGE`: a name such as debian:12, a tarball or an OCI layout",
			differs: inValue("the image %s", func(s *spec.Spec) string { return s.Image })},
		{Name: "kernel", key: modfile.Kernel, Usage: "boot the vm wall from a `KERNEL`: a file, a Debian package, or the URL of either",
			differs: inValue("the kernel %s", func(s *spec.Spec) string { return s.Machine.Kernel })},
		{Name: "level", key: modfile.Level, Usage: "a `LEVEL`: strict (the workspace is read-only), standard (the default) or none (no sandbox)",
			differs: inValue("the level %s", func(s *spec.Spec) spec.Level { return s.Level })},
		{Name: "best-effort", key: modfile.BestEffort, reach: own, Usage: "run with no sandbox where this machine cannot build one"},
		{Name: "nested", key: modfile.Nested, Usage: "let programs build sandboxes of their own, which opens more of the kernel; on the vm wall, machines",
			differs: inValue("%v", func(s *spec.Spec) bool { return s.Nested })},
		{Name: "memory", key: modfile.MemoryMax, Usage: "limit memory to a `SIZE` such as 4GiB",
			differs: inValue("%vMiB", func(s *spec.Spec) float64 { return float64(s.Limits.Memory) / (1 << 20) })},
		{Name: "cpus", key: modfile.CPU, Usage: "limit CPU time to that of `N` cores",
			differs: inValue("%v", func(s *spec.Spec) float64 { return s.Limits.CPUs })},
		{Name: "pids", key: modfile.PIDs, Usage: "limit processes and threads to `N`",
			differs: inValue("%v", func(s *spec.Spec) int { return s.Limits.PIDs })},
		{Name: "tmp-size", key: modfile.TmpSize, Usage: "limit each temporary directory to a `SIZE` (default: half of memory)",
			differs: inValue("%vMiB", func(s *spec.Spec) float64 { return float64(s.TmpSize) / (1 << 20) })},
		{Name: "timeout", key: modfile.Timeout, reach: own, Usage: "end the command after a `DURATION` such as 90s, with status 124"},
		{Name: "idle-timeout", key: modfile.IdleTimeout, reach: live, Usage: "stop the sandbox when it has been idle for a `DURATION` (default: 30m), or off"},
		{Name: "kube-context", key: modfile.KubeContext, Usage: "put the pod in the cluster of this `CONTEXT` (default: kubectl's current one)",
			differs: inValue("the context %s", func(s *spec.Spec) string { return s.Cluster.Context })},
		{Name: "kube-namespace", key: modfile.KubeNamespace, Usage: "put the pod in this `NAMESPACE` (default: the context's)",
			differs: inValue("the namespace %s", func(s *spec.Spec) string { return s.Cluster.Namespace })},
		{Name: "kube-runtime-class", key: modfile.KubeRuntimeClass, Usage: "give the pod this runtime `CLASS`",
			differs: inValue("the class %s", func(s *spec.Spec) string { return s.Cluster.RuntimeClass })},
		{Name: "kube-node-selector", key: modfile.KubeNodeSelector, Usage: "put the pod on a node with these labels: `LABEL=VALUE[,...]`",
			differs: inValue("the selector %s", func(s *spec.Spec) string { return strings.TrimPrefix(fmt.Sprint(s.Cluster.NodeSelector), "map") })},
		{Name: "kube-linger", key: modfile.KubeLinger, Usage: "have the pod end by itself after a `DURATION` with no word from paddock (default: 24h)",
			differs: inValue("%v", func(s *spec.Spec) time.Duration { return s.Cluster.Linger })},
	}
}

func flagKind(name string) (FlagKind, bool) {
	kinds := FlagKinds()
	if i := slices.IndexFunc(kinds, func(k FlagKind) bool { return k.Name == name }); i >= 0 {
		return kinds[i], true
	}
	return FlagKind{}, false
}

// Weakens looks at flags before anything else is known. It reports whether their command must have
// an instance to itself, as no other is to run so weakly, and returns their rules that open the network.
func Weakens(flags []store.Flag) (alone bool, open []policy.Layer) {
	for _, f := range flags {
		value, layer := strings.ToLower(f.Value), policy.Layer{}
		alone = alone || f.Name == "git" && value == string(spec.GitOpen) || f.Name == "level" && value == string(spec.None)
		if kind, _ := flagKind(f.Name); kind.key == modfile.Allow || kind.key == modfile.Open {
			entry := modfile.Entry{Key: kind.key, Args: []string{f.Value}, Pos: modfile.Pos{File: "--" + f.Name}}
			if addRule(&layer, Setting{Entry: entry}) == nil && layer.Rules[0].Open() { // a bad rule fails the Spec
				open = append(open, layer)
			}
		}
	}
	return alone, open
}

func (f Flag) entry(h host.Host, dir string) (modfile.Entry, error) {
	kind, ok := flagKind(f.Name)
	if !ok {
		return modfile.Entry{}, msg.WithHint(fmt.Errorf("--%s is not known", f.Name), "upgrade paddock")
	}
	e := modfile.Entry{Key: kind.key, Pos: modfile.Pos{File: "--" + f.Name}}
	var err error
	if kind.split != nil {
		if e.Args, err = kind.split(h, dir, f.Value); err != nil {
			err = e.Pos.Wrap(err)
		}
	} else if !kind.IsSwitch() {
		e.Args = []string{f.Value}
	}
	return e, err
}

func splitVar(_ host.Host, _, value string) ([]string, error) {
	return strings.SplitN(value, "=", 2), nil
}

func splitSecret(_ host.Host, _, value string) ([]string, error) {
	const form = "export the value in a variable, and write --secret NAME@HOST[,HOST]"
	name, hosts, _ := strings.Cut(value, "@")
	if !modfile.IsVariable(name) {
		// What stands there may be the value itself, so it is not repeated.
		return nil, msg.WithHint(errors.New("it does not start with a variable's name"), form)
	} else if hosts == "" {
		return nil, msg.WithHint(fmt.Errorf("no host is named for %s", name), form)
	}
	return append([]string{name}, strings.Split(hosts, ",")...), nil
}

// splitShare reads PATH[:GUEST][:rw].
func splitShare(h host.Host, dir, value string) ([]string, error) {
	const form = "write --share PATH[:GUEST][:rw], where PATH exists and GUEST is absolute or starts with ~/"
	path, writable := strings.CutSuffix(value, ":rw")
	mode := "rw"
	if !writable {
		path, mode = strings.TrimSuffix(path, ":ro"), "ro"
	}
	if path == "" || path[0] == ':' {
		return nil, msg.WithHint(errors.New("no path is named"), form)
	}
	// A colon may be part of a name, so the whole is tried as a path first.
	if _, err := os.Lstat(absolute(h, dir, path)); err == nil || !strings.Contains(path, ":") {
		return []string{path, mode}, nil
	}
	colon := max(strings.LastIndex(path, ":/"), strings.LastIndex(path, ":~"))
	if colon < 0 {
		return nil, msg.WithHint(fmt.Errorf("%s does not exist, and what follows its colon is neither a guest path nor rw", path), form)
	}
	return []string{path[:colon], path[colon+1:], mode}, nil
}
