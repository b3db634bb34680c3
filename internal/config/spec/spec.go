// Package spec holds the resolved description of a sandbox.
// A Spec is made once, by package config, and never changed.
package spec

import (
	"io/fs"
	"net/url"
	"time"

	"github.com/paddock-sandbox/paddock/internal/network/policy"
)

// Spec says what one sandbox may see and reach. It holds no secret's value.
type Spec struct {
	Name  string
	Level Level
	// BestEffort lets Standard fall back to None where no wall can be built.
	BestEffort bool
	// Wall is empty for the first that works here.
	Wall Wall
	// Image, if set, is the root filesystem: a reference, or the absolute path of a tarball or an OCI layout.
	Image   string
	Cluster Cluster

	// Workspace and Dir are real paths: the project, and where in it commands start.
	Workspace, Dir string
	// GitDirs are the workspace's git directories that lie outside it.
	GitDirs []string
	Guards  Guards
	// Review holds the sandbox's changes in its copy until the user lands them.
	Review bool
	Shares []Share
	Files  []File
	// Programs are the host's programs that must run inside, wherever they are installed.
	Programs []string
	// AgentEnv is laid over the clean environment, and then Env, which holds what the user asked for, in order.
	AgentEnv, Env []Var
	// AgentGiven is what the agent's profile is told beyond the host's environment: base URLs
	// from the user's settings, and with any value the keys that are kept elsewhere.
	AgentGiven []Var
	// Instructions are added to the agent's own. AgentMemory is its memory until it has one.
	Instructions, AgentMemory []string

	// Layers holds the network rules, lowest first.
	Layers []policy.Layer
	// NoNetwork says that the user is not to be asked about what the rules leave open.
	NoNetwork bool
	Secrets   []Secret
	Routes    []Route
	// Pushes, on each host that they name, are all that git can push.
	Pushes []policy.Push
	// HostPorts are ports on the host's loopback that appear on the sandbox's.
	HostPorts []uint16
	Forwards  []Forward
	Auto      Auto
	// SSHAgent is the socket of the user's agent, if the sandbox may use it.
	SSHAgent string

	// Nested lets programs inside make user namespaces.
	Nested  bool
	Limits  Limits
	Machine Machine
	// TmpSize bounds each temporary directory, in bytes. Zero means half of memory.
	TmpSize int64
	// OnCreate run until each has succeeded once, and OnUp at each start, in a sandbox that lasts.
	OnCreate, OnUp []Hook
	// Timeout ends a command that runs longer. Zero means no limit.
	Timeout time.Duration
	// IdleTimeout stops a lasting sandbox in which nothing has happened for so long. Zero means never.
	IdleTimeout time.Duration
}

// OnImage reports whether the system inside is an image's, and not the host's.
func (s *Spec) OnImage() bool {
	return s.Level != None && (s.Image != "" || s.Wall == Docker || s.Wall == VM || s.Wall == Kubernetes)
}

// Cluster is for the Kubernetes wall alone. What is empty is left to kubectl and the cluster.
type Cluster struct {
	Context, Namespace, RuntimeClass string
	NodeSelector                     map[string]string
	// Linger is how long a pod lasts with no word from its supervisor.
	Linger time.Duration
}

// A Hook is a shell command, which runs inside.
type Hook struct {
	Command string
	// Dir is the folder of the repository that it belongs to, if there may be several. Otherwise it runs in the workspace.
	Dir string
}

// Wall names a kind of boundary.
type Wall string

// The walls.
const (
	Native     Wall = "native"
	Bwrap      Wall = "bwrap"
	Docker     Wall = "docker"
	VM         Wall = "vm"
	Kubernetes Wall = "kubernetes"
)

// Walls lists them all.
func Walls() []Wall { return []Wall{Native, Bwrap, Docker, VM, Kubernetes} }

// Level is how much of a wall there is.
type Level string

// The levels.
const (
	Strict   Level = "strict" // the workspace is read-only
	Standard Level = "standard"
	None     Level = "none" // no wall
)

// Guards adjusts the guards in the workspace. Each list holds patterns, as package rules reads them.
type Guards struct {
	Protect, Mask, Expose []string
	Git                   GitMode
}

// GitMode says what becomes of the workspace's repository.
type GitMode string

// The git modes.
const (
	GitGuarded GitMode = "guarded"
	GitHidden  GitMode = "hidden"
	GitOpen    GitMode = "open"
)

// A Forward publishes a port of the sandbox's on the host's loopback.
type Forward struct {
	Host, Guest uint16
}

// Auto says whether each server that listens inside is published.
type Auto uint8

// The zero Auto says nothing, so an agent that has come before decides.
const (
	AutoByAgent Auto = iota + 1 // nothing is set, and this Spec is an agent's
	AutoOn
	AutoOff
)

// Limits bound all of a sandbox's commands together. Zero means no limit.
type Limits struct {
	Memory int64 // in bytes
	CPUs   float64
	PIDs   int
}

// Machine has what only the vm wall uses. A zero field means the usual.
type Machine struct {
	// Kernel is a URL or an absolute path.
	Kernel string
	// Disk is the size of the writable disk, and Baseline the memory that a quiet machine shrinks to, in bytes.
	Disk, Baseline int64
}

// Writable lists the user's trees that the sandbox can change.
func (s *Spec) Writable() []string {
	trees := append([]string{s.Workspace}, s.GitDirs...)
	for _, share := range s.Shares {
		if share.Writable {
			trees = append(trees, share.Host)
		}
	}
	return trees
}

// A Share shows a host path inside.
type Share struct {
	Host     string // a real path
	Guest    string
	Writable bool
}

// A File is a copy of one of the user's, or is made by a program. Changes to it are gone with the run.
type File struct {
	Guest    string
	Content  []byte
	Mode     fs.FileMode
	ReadOnly bool
}

// A Var is an environment variable inside.
type Var struct {
	Name, Value string
}

// A Secret is a variable that holds a stand-in inside, which the gateway swaps for the value.
type Secret struct {
	Name string
	// From names the host's variable that holds the value, or failing that the stored key.
	From string
	// Dotenv, if set, is the real path of the dotenv file that holds the value where neither of those does.
	Dotenv string
	// Command, if set, prints the value instead. It is the user's own, and runs on the host.
	Command string
	// Hosts are the only places that get the value, each a rule's host with an optional port (443 without).
	Hosts []string
	// Shared lets requests to those hosts carry other credentials as well.
	Shared bool
}

// A Route gives a server that the user named a TLS name inside, for when its own address would not do:
// it is on the host's loopback, or speaks plain HTTP.
type Route struct {
	// Name ends in RouteSuffix, and is reached on port 443.
	Name string
	// Upstream holds only a scheme and a host. Paths pass through unchanged.
	Upstream *url.URL
}

// RouteSuffix ends the name of every Route. ICANN keeps .internal out of the public DNS.
const RouteSuffix = ".paddock.internal"
