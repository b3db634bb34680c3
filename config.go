package paddock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Config describes a sandbox. The zero Config is the current directory's, with paddock's default rules.
//
// Its fields lie over the user's own settings, as the flags of the paddock command do. Of a project's paddock.mod
// it takes only what narrows (deny, mask and protect), unless it came from [Load].
type Config struct {
	// Workspace is the directory in which commands start. They can change it, or all of the git repository around it.
	Workspace string
	// Name picks a sandbox, with a home and a log of its own. With none it is the workspace's, which the paddock command uses too.
	Name string

	// Wall is by default the first that works here, and Level is by default Standard.
	Wall  Wall
	Level Level
	// BestEffort lets Standard do without a wall where none can be built. That never happens
	// to a Config with a Wall, an Image, Limits, Secrets or Files.
	BestEffort bool
	// Image, if set, is the root filesystem in place of the host's: an OCI reference, or the path of an archive.
	Image  string
	Limits Limits

	// Allow and Deny hold network rules, such as "example.com", "*.example.com" or "10.0.0.0/8:5432".
	Allow, Deny []string
	// NoNetwork allows no host at all. OpenNetwork allows every public one, and any rule that amounts to that is refused without it.
	NoNetwork, OpenNetwork bool
	Secrets                []Secret

	// Env is laid over a clean environment. Each entry is NAME=VALUE, or NAME for this program's own value.
	Env    []string
	Shares []Share
	// Files are put inside, read-only. A key is an absolute path outside the workspace, or starts with ~/. Together they take up to 16 MiB.
	Files map[string][]byte
	// Protect and Mask add paths and patterns to those of the workspace that are read-only, and that are kept out.
	Protect, Mask []string
	// HideGit hides the repository. Otherwise commands can use it, but not change its config or its hooks.
	HideGit bool

	// Approve, if set, decides on connections to a host and port that no rule covers, which are otherwise refused.
	// They are held until it returns or ctx ends, at most 30 seconds, and then it must return: Close and Wait wait for it.
	// The sandbox chooses host. Calls may overlap.
	Approve func(ctx context.Context, host string, port int) bool
	// Notify, if set, gets one or more lines for the user, such as warnings and the output of hooks.
	// They are safe to print on a terminal. Calls may overlap.
	Notify func(lines string)

	// loaded says that the project's paddock.mod counts in full.
	loaded bool
}

// A Wall is a kind of boundary. All enforce the same rules.
type Wall string

// The walls.
const (
	Native     Wall = "native"
	Bwrap      Wall = "bwrap"
	Docker     Wall = "docker"
	VM         Wall = "vm"
	Kubernetes Wall = "kubernetes"
)

// A Level is how much of a wall there is.
type Level string

// The levels.
const (
	Strict   Level = "strict" // the workspace is read-only
	Standard Level = "standard"
	None     Level = "none" // no sandbox at all
)

// Limits bound all of a sandbox's commands together. Zero is no limit. One that cannot be enforced is an error.
type Limits struct {
	Memory    int64 // in bytes
	CPUs      float64
	Processes int // and threads
}

// A Secret is a variable that holds a random stand-in inside. In the headers of HTTPS requests to Hosts, which
// are thereby allowed, the stand-in is swapped for Value. Value stays in memory, outside the sandbox.
type Secret struct {
	Name, Value string
	Hosts       []string
}

// A Share shows a file or a directory of the host's inside, at Inside or else at its own Path.
// A Path that is not absolute starts at the Workspace, or with ~/ at the home directory.
type Share struct {
	Path, Inside string
	Writable     bool
}

// Load returns the Config of the project around dir, as the paddock command would read it: its paddock.mod counts in
// full. The fields other than Workspace are empty, and what you put in them lies over the file.
//
// A repository is not trusted, so a file that does more than narrow needs the user's consent, anew after each change.
// If that is lacking, Load calls trust with the file's path and what it asks for, line by line. A nil result is
// recorded as consent, as by `paddock trust`. With no trust function the error is [ErrUntrusted].
func Load(dir string, trust func(path string, asks []string) error) (*Config, error) {
	c := &Config{Workspace: dir, loaded: true}
	opener, err := c.opener()
	if err != nil {
		return nil, public(err)
	}
	c.Workspace = opener.Request.Dir
	if trust != nil {
		opener.AskTrust = func(settings *config.Config) error {
			return settings.AskTrust(func(f *config.File) error { return trust(f.Path, f.Grants()) })
		}
	}
	if _, err := opener.Look(); err != nil {
		return nil, public(err)
	}
	return c, nil
}

// Available returns nil if this machine can build the wall at that level, and otherwise [ErrUnavailable] with the reason
// and the fix. An empty wall or level is the default. It tries a quick wall for real, and asks the engine of any other.
func Available(ctx context.Context, wall Wall, level Level) error {
	switch {
	case !mainCalled.Load():
		return public(errNoMain())
	case wall != "" && !slices.Contains(spec.Walls(), spec.Wall(wall)):
		return public(fmt.Errorf("%q is not a wall", wall))
	case level == None:
		return nil
	case level != "" && level != Standard && level != Strict:
		return public(fmt.Errorf("%q is not a level", level))
	}
	return public(doctor.CheckWall(ctx, spec.Wall(wall)))
}

// Describe tells a model what such a sandbox lets it write and reach, in Markdown. It starts nothing.
func (c *Config) Describe(ctx context.Context) (string, error) {
	opener, err := c.opener()
	if err != nil {
		return "", public(err)
	}
	o, _, err := supervisor.Wrap{Opener: opener}.Resolve()
	if err != nil {
		return "", public(err)
	}
	description, err := o.Describe(ctx)
	return description, public(err)
}

// opener spells the Config as flags, so that it goes the one way that all settings go.
func (c *Config) opener() (o supervisor.Opener, err error) {
	if !mainCalled.Load() {
		return o, errNoMain()
	}
	o.Use.OpenConfirmed, o.Notify, o.Approve = c.OpenNetwork, c.Notify, c.Approve
	o.Request = config.Request{Sandbox: c.Name, Flags: c.flags(), Given: config.Given{Narrow: !c.loaded}}
	if o.Request.Dir, err = filepath.Abs(cmp.Or(c.Workspace, ".")); err != nil {
		return o, err
	}
	for _, path := range slices.Sorted(maps.Keys(c.Files)) {
		o.Request.Given.Files = append(o.Request.Given.Files, spec.File{Guest: path, Content: c.Files[path], Mode: 0o444})
	}
	if o.Host, err = host.Current(); err != nil {
		return o, err
	}
	if o.Store, err = store.Open(o.Host); err != nil {
		return o, err
	}
	for _, s := range c.Shares {
		if err := s.check(); err != nil {
			return o, err
		}
	}
	o.Host.Given = map[string]string{}
	for _, s := range c.Secrets {
		// What stands in place of a name may be the value, so it is not repeated.
		if !modfile.IsVariable(s.Name) || s.Value == "" || len(s.Hosts) == 0 {
			return o, msg.WithHint(errors.New("a secret is incomplete"), "give it a variable's Name, a Value and Hosts")
		}
		o.Host.Given[s.binding()] = s.Value
	}
	err = c.checkName(&o)
	return o, err
}

// checkName keeps a name from leading to another project, as a named sandbox keeps the workspace that it was made for.
func (c *Config) checkName(o *supervisor.Opener) error {
	if c.Name == "" || c.Workspace == "" {
		return nil
	}
	who, err := o.Identify()
	if err != nil {
		return err
	}
	if dir, err := filepath.EvalSymlinks(o.Request.Dir); err != nil || dir == who.Workspace.Dir {
		return err
	}
	return msg.WithHint(conflict{fmt.Errorf("the sandbox %s was made for %s", who.ID, who.Workspace.Root)}, "choose another Name")
}

func (c *Config) flags() (flags []config.Flag) {
	add := func(name string, values ...string) {
		for _, value := range values {
			flags = append(flags, config.Flag{Name: name, Value: value})
		}
	}
	for _, f := range []struct {
		name, value string
		set         bool
	}{
		{"wall", string(c.Wall), c.Wall != ""},
		{"level", string(c.Level), c.Level != ""},
		{"best-effort", "", c.BestEffort && len(c.Secrets)+len(c.Files) == 0},
		{"image", c.Image, c.Image != ""},
		{"memory", strconv.FormatFloat(float64(c.Limits.Memory)/1024, 'f', -1, 64) + "KiB", c.Limits.Memory != 0},
		{"cpus", strconv.FormatFloat(c.Limits.CPUs, 'f', -1, 64), c.Limits.CPUs != 0},
		{"pids", strconv.Itoa(c.Limits.Processes), c.Limits.Processes != 0},
		{"no-network", "", c.NoNetwork},
		{"open-network", "", c.OpenNetwork},
		{"git", string(spec.GitHidden), c.HideGit},
	} {
		if f.set {
			add(f.name, f.value)
		}
	}
	add("allow", c.Allow...)
	add("deny", c.Deny...)
	add("env", c.Env...)
	add("protect", c.Protect...)
	add("mask", c.Mask...)
	for _, s := range c.Secrets {
		add("secret", s.binding())
	}
	for _, s := range c.Shares {
		flags = append(flags, s.flag())
	}
	return flags
}

func (s Secret) binding() string { return s.Name + "@" + strings.Join(s.Hosts, ",") }

// check refuses what the flag would split in another place, and so take for another path than the program has approved.
func (s Share) check() error {
	for _, path := range []string{s.Path, s.Inside} {
		if strings.Contains(path, ":/") || strings.Contains(path, ":~") {
			return msg.WithHint(fmt.Errorf("%q cannot be shared, as it reads as two paths", path), "use a path with no colon before a / or a ~")
		}
	}
	return nil
}

func (s Share) flag() config.Flag {
	value := s.Path
	if s.Inside != "" {
		value += ":" + s.Inside
	}
	return config.Flag{Name: "share", Value: value + map[bool]string{true: ":rw", false: ":ro"}[s.Writable]}
}
