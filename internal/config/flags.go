package config

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/modfile"
)

// A Flag is one flag that shapes a sandbox, as it was typed. Flags are stored, so the fields never change.
type Flag struct {
	Name  string `json:"name"`
	Value string `json:"value,omitempty"`
}

// A FlagKind describes a flag.
type FlagKind struct {
	Name, Short string
	// Usage has the value's name in backquotes, unless the flag is a switch.
	Usage string
	key   modfile.Key
	// split turns the value into the arguments that a file would have. Without it, it is the one argument.
	split func(h host.Host, dir, value string) ([]string, error)
}

// IsSwitch reports whether the flag takes no value.
func (k FlagKind) IsSwitch() bool { return !strings.Contains(k.Usage, "`") }

// FlagKinds lists the flags that shape a sandbox.
func FlagKinds() []FlagKind {
	return []FlagKind{
		{Name: "allow", key: modfile.Allow, Usage: "allow a `RULE`: NAME, *.NAME, an address or a range, with an optional :PORT"},
		{Name: "deny", key: modfile.Deny, Usage: "deny a `RULE`; a name covers all below it"},
		{Name: "no-network", key: modfile.NoNetwork, Usage: "allow no host but the agent's own"},
		{Name: "open-network", key: modfile.Open, Usage: "allow every public host, once you have confirmed it on a terminal"},
		{Name: "secret", key: modfile.Secret, split: splitSecret, Usage: "keep a variable's value outside, and send it only to these hosts: `NAME@HOST[,HOST]`"},
		{Name: "env", key: modfile.Env, split: splitVar, Usage: "set a variable inside, by default to your value: `NAME[=VALUE]`"},
		{Name: "share", key: modfile.Share, split: splitShare, Usage: "show a path inside, read-only unless :rw: `PATH[:GUEST][:rw]`"},
		{Name: "protect", key: modfile.Protect, Usage: "make a `PATH` or pattern in the workspace read-only"},
		{Name: "mask", key: modfile.Mask, Usage: "make a `PATH` or pattern in the workspace look empty"},
		{Name: "expose", key: modfile.Expose, Usage: "lift the guard from a `PATH` or pattern"},
		{Name: "git", key: modfile.GitMode, Usage: "the repository's `MODE`: guarded (the default), hidden or open"},
		{Name: "host-port", key: modfile.HostPort, Usage: "make this `PORT` of your localhost appear inside"},
		{Name: "publish", Short: "p", key: modfile.Forward, Usage: "publish a port of the sandbox on your localhost: `HOST[:GUEST]`"},
		{Name: "ssh-agent", key: modfile.SSHAgent, Usage: "let it sign with your ssh agent; the keys stay outside"},
		{Name: "level", key: modfile.Level, Usage: "a `LEVEL`: strict (the workspace is read-only), standard (the default) or none (no sandbox)"},
		{Name: "best-effort", key: modfile.BestEffort, Usage: "run with no sandbox where this machine cannot build one"},
		{Name: "nested", key: modfile.Nested, Usage: "let programs build sandboxes of their own, which weakens the guards"},
		{Name: "memory", key: modfile.MemoryMax, Usage: "limit memory to a `SIZE` such as 4GiB"},
		{Name: "cpus", key: modfile.CPU, Usage: "limit CPU time to that of `N` cores"},
		{Name: "pids", key: modfile.PIDs, Usage: "limit processes and threads to `N`"},
		{Name: "tmp-size", key: modfile.TmpSize, Usage: "limit each temporary directory to a `SIZE` (default: half of memory)"},
		{Name: "timeout", key: modfile.Timeout, Usage: "end the command after a `DURATION` such as 90s, with status 124"},
	}
}

func (f Flag) entry(h host.Host, dir string) (modfile.Entry, error) {
	kinds := FlagKinds()
	i := slices.IndexFunc(kinds, func(k FlagKind) bool { return k.Name == f.Name })
	if i < 0 {
		return modfile.Entry{}, hint.With(fmt.Errorf("--%s is not known", f.Name), "upgrade paddock")
	}
	e := modfile.Entry{Key: kinds[i].key, Pos: modfile.Pos{File: "--" + f.Name}}
	var err error
	if kinds[i].split != nil {
		if e.Args, err = kinds[i].split(h, dir, f.Value); err != nil {
			err = e.Pos.Wrap(err)
		}
	} else if !kinds[i].IsSwitch() {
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
		return nil, hint.With(errors.New("it does not start with a variable's name"), form)
	} else if hosts == "" {
		return nil, hint.With(fmt.Errorf("no host is named for %s", name), form)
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
		return nil, hint.With(errors.New("no path is named"), form)
	}
	// A colon may be part of a name, so the whole is tried as a path first.
	if _, err := os.Lstat(absolute(h, dir, path)); err == nil || !strings.Contains(path, ":") {
		return []string{path, mode}, nil
	}
	colon := max(strings.LastIndex(path, ":/"), strings.LastIndex(path, ":~"))
	if colon < 0 {
		return nil, hint.With(fmt.Errorf("%s does not exist, and what follows its colon is neither a guest path nor rw", path), form)
	}
	return []string{path[:colon], path[colon+1:], mode}, nil
}
