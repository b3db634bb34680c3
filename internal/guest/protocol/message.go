package protocol

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
)

// Setup tells the guest what to build before anything runs.
type Setup struct {
	Hostname string         `json:"hostname"`
	Mounts   []layout.Mount `json:"mounts"`
	// Nested lets commands make user namespaces, and mount in them.
	Nested bool `json:"nested,omitempty"`
	// Root, if set, is the image that Mounts are placed on, and that is given the Account.
	Root    *layout.Root   `json:"root,omitempty"`
	Account layout.Account `json:"account,omitzero"`
	// User, if set, is who a guest that is really root becomes, before it makes anything.
	User   *User  `json:"user,omitempty"`
	Powers Powers `json:"powers,omitempty"`
}

// LoanPaths lists the Path of every loan.
func (s Setup) LoanPaths() (paths []string) {
	for _, m := range s.Mounts {
		for _, loan := range m.Lent {
			paths = append(paths, loan.Path)
		}
	}
	return paths
}

// User is the owner of the commands and of their files.
type User struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

// Powers says what commands may do.
type Powers string

// The kinds of Powers.
const (
	// NoPowers leaves them no capability, and filters their system calls.
	NoPowers Powers = ""
	// Pretended is the same, but a change of owner, user or group succeeds and does nothing. Package managers need that.
	Pretended Powers = "pretended"
	// Full leaves them all that the guest has. They can undo any mount, so it is for a guest with a kernel of its own.
	Full Powers = "full"
)

// Address is a place to listen inside: a "tcp" address and port, or a "unix" path.
type Address struct {
	Network string `json:"network"`
	Address string `json:"address"`
}

// Abilities says what the guest found its kernel able to do.
type Abilities struct {
	// Uncaptured, if set, says why traffic cannot be captured.
	Uncaptured string `json:"uncaptured,omitempty"`
	// Landlock is the version of its ABI, or 0.
	Landlock int `json:"landlock,omitempty"`
	// Env holds the variables of a Root, and its USER and SHELL. They are for the commands inside alone.
	Env []string `json:"env,omitempty"`
	// Unlent has the Path of each loan that is not mounted. In its place the sandbox sees the Bind's own directory.
	Unlent []string `json:"unlent,omitempty"`
}

// NoCapabilities is what Uncaptured says when the kernel is not to blame.
const NoCapabilities = "bubblewrap leaves its children no capabilities"

// CaptureFix says how to get the capture that a guest lacks.
func (a Abilities) CaptureFix() string {
	if a.Uncaptured == NoCapabilities {
		return "get the native wall, as paddock doctor says"
	}
	return "sudo modprobe -a nf_tables nft_tproxy"
}

// Command is a program to start inside.
type Command struct {
	Argv []string `json:"argv"`
	Env  []string `json:"env"`
	Dir  string   `json:"dir"`
	// Stdio says what descriptors 0, 1 and 2 are.
	Stdio [3]Stream `json:"stdio"`
	// Terminal, if set, gives the command a private pty as its controlling terminal.
	Terminal *Terminal `json:"terminal,omitempty"`
	// Key, if set, names a command with no pipes for Rejoin.
	Key int `json:"key,omitempty"`
}

// Stream is the kind of one standard descriptor.
type Stream string

// The kinds of Stream.
const (
	Null Stream = "" // the sandbox's /dev/null
	Pipe Stream = "pipe"
	TTY  Stream = "tty"
)

// Terminal describes a new pty.
type Terminal struct {
	Size  Size `json:"size"`
	Erase byte `json:"erase"`
	// Shared leaves echo and line editing to the user's terminal, which other programs are
	// using too. The guest reports the Modes that the command sets.
	Shared bool `json:"shared,omitempty"`
}

// Size is a terminal's size in cells and in pixels.
type Size struct {
	Rows   uint16 `json:"rows"`
	Cols   uint16 `json:"cols"`
	Width  uint16 `json:"width,omitempty"`
	Height uint16 `json:"height,omitempty"`
}

// Modes lists what a command has switched off in its terminal. The zero value is a plain terminal.
type Modes struct {
	NoLines   bool `json:"no_lines,omitempty"`
	NoEcho    bool `json:"no_echo,omitempty"`
	NoSignals bool `json:"no_signals,omitempty"`
	NoReturn  bool `json:"no_return,omitempty"` // the return key is not read as a newline
}

// An Event is one thing that a process did. It is output, modes, a stop or an exit.
type Event struct {
	Output  []byte `json:"-"` // from its terminal
	Modes   *Modes `json:"modes,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
	// Exit is the status as a shell gives it. It is the last event.
	Exit *uint8 `json:"exit,omitempty"`
	// Piped comes with Exit on a plain stream, and says how much the command's pipes have been given by then.
	Piped [3]uint64 `json:"piped,omitzero"`
}

// Signal names a signal. The numbers differ between a macOS host and its guest.
type Signal string

// The signals that paddock sends by itself.
const (
	// Kill ends the command and all that descends from it.
	Kill Signal = "KILL"
	// Stop and Continue are for a job that the user suspends.
	Stop     Signal = "STOP"
	Continue Signal = "CONT"
)

func (s Signal) number() (syscall.Signal, bool) {
	all := Signals()
	all[Kill], all[Stop], all[Continue] = syscall.SIGKILL, syscall.SIGSTOP, syscall.SIGCONT
	number, ok := all[s]
	return number, ok
}

// Signals lists those that are passed on to a command.
func Signals() map[Signal]syscall.Signal {
	return map[Signal]syscall.Signal{
		"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "TERM": syscall.SIGTERM,
		"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2, "TSTP": syscall.SIGTSTP,
	}
}

// The guest's failures that keep their identity over the link.
var (
	ErrNotFound      = errors.New("command not found")
	ErrNotExecutable = errors.New("cannot be run")
	ErrPowerless     = errors.New("the kernel denies the sandbox's namespaces their privileges")
	ErrUnsupported   = errors.New("the kernel does not offer what is needed")
)

func failures() map[string]error {
	return map[string]error{
		"not_found": ErrNotFound, "not_executable": ErrNotExecutable, "powerless": ErrPowerless, "unsupported": ErrUnsupported,
		"ended": ErrEnded,
	}
}

type operation string

const (
	opSetup    operation = "setup"
	opStart    operation = "start"
	opRefresh  operation = "refresh"
	opCopyUp   operation = "copy-up"
	opCopies   operation = "copies"
	opHold     operation = "hold"
	opListen   operation = "listen"
	opAccept   operation = "accept"
	opDial     operation = "dial"
	opSignal   operation = "signal"
	opResize   operation = "resize"
	opPause    operation = "pause"
	opResume   operation = "resume"
	opShutdown operation = "shutdown"
	opUsage    operation = "usage"
	opPorts    operation = "ports"
)

type request struct {
	Version int       `json:"version"`
	Op      operation `json:"op"`
	// Files counts the descriptors that were sent ahead of this request.
	Files int `json:"files,omitempty"`
	// Streams are those that stand in for descriptors on a plain stream: a command's pipes, or the resolver's socket.
	Streams [3]uint32 `json:"streams,omitzero"`
	Address Address   `json:"address,omitzero"`
	Port    uint16    `json:"port,omitempty"`
	Ports   []uint16  `json:"ports,omitempty"`
	Setup   Setup     `json:"setup,omitzero"`
	Command Command   `json:"command,omitzero"`
	// Loan is the Path of a loan, and Dir a directory in it, or the one that holds a pod's copies.
	Loan string `json:"loan,omitempty"`
	Dir  string `json:"dir,omitempty"`
	// Process is the stream on which that process was started, or that listener made.
	Process uint32        `json:"process,omitempty"`
	Signal  Signal        `json:"signal,omitempty"`
	Grace   time.Duration `json:"grace,omitempty"`
	Size    Size          `json:"size,omitzero"`
}

type reply struct {
	Error     string    `json:"error,omitempty"`
	Hint      string    `json:"hint,omitempty"`
	Kind      string    `json:"kind,omitempty"` // a key of failures
	Abilities Abilities `json:"abilities,omitzero"`
	Usage     Usage     `json:"usage,omitzero"`
	Ports     []uint16  `json:"ports,omitempty"`
	Ends      ends      `json:"ends,omitzero"`
	// Unlent stands for that of Abilities, as positions in LoanPaths. So it is short, and can name only what the host has lent.
	Unlent []int `json:"unlent,omitempty"`
}

// ends are the addresses of a TCP connection inside.
type ends struct {
	Local  netip.AddrPort `json:"local"`
	Remote netip.AddrPort `json:"remote"`
}

// recode returns r with f applied to every path and argument. Those are bytes, whereas JSON would
// replace whatever is not UTF-8, so each byte travels as the code point of the same number.
func (r request) recode(f func(string) string) request {
	each := func(list []string) []string {
		list = slices.Clone(list)
		for i, s := range list {
			list[i] = f(s)
		}
		return list
	}
	r.Command.Argv, r.Command.Env, r.Command.Dir = each(r.Command.Argv), each(r.Command.Env), f(r.Command.Dir)
	mount := func(m *layout.Mount) {
		m.Source, m.Target, m.Covers = f(m.Source), f(m.Target), slices.Clone(m.Covers)
		for i := range m.Covers {
			m.Covers[i].Path = f(m.Covers[i].Path)
		}
		m.Lent = slices.Clone(m.Lent)
		for i, loan := range m.Lent {
			m.Lent[i] = layout.Loan{Path: f(loan.Path), Lower: f(loan.Lower), Work: f(loan.Work)}
		}
	}
	r.Loan, r.Dir = f(r.Loan), f(r.Dir)
	r.Setup.Account = layout.Account{Name: f(r.Setup.Account.Name), Home: f(r.Setup.Account.Home)}
	if r.Setup.Root != nil {
		root := *r.Setup.Root
		root.Dir, root.Layer, root.Env = f(root.Dir), f(root.Layer), each(root.Env)
		r.Setup.Root = &root
	}
	r.Setup.Mounts = slices.Clone(r.Setup.Mounts)
	for i := range r.Setup.Mounts {
		mount(&r.Setup.Mounts[i])
	}
	return r
}

func widen(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for i := range len(s) {
		b.WriteRune(rune(s[i]))
	}
	return b.String()
}

func narrow(s string) string {
	var b strings.Builder
	b.Grow(len(s))
	for _, r := range s {
		b.WriteByte(byte(r))
	}
	return b.String()
}
