// Package modfile reads paddock.mod, and the clawk.mod of the clawk sandbox tool. It does no I/O.
//
// Parse turns a file into flat lists of entries, each a Key, its arguments and its position. It checks
// the words and their number. What the values mean, and how lists from several sources combine, is for
// package config, which gives the command line's flags the same form.
//
// A project's file is a stranger's until it is trusted, so nothing here depends on its good will.
package modfile

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// Version is the highest version of the format that is understood.
	Version = 1
	// MaxSize bounds a file, in bytes.
	MaxSize  = 1 << 20
	maxDepth = 16
)

// Pos is a place in a file, counted from 1 in lines and characters.
// With no Line, File says in words where an entry came from, such as a flag's name.
type Pos struct {
	File   string `json:"file"`
	Line   int    `json:"line,omitempty"`
	Column int    `json:"column,omitempty"`
}

// String gives the file and the line.
func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Wrap puts the position in front of err.
func (p Pos) Wrap(err error) error {
	if p.Line == 0 {
		return fmt.Errorf("%s: %w", p.File, err)
	}
	return fmt.Errorf("%s:%d: %w", p, p.Column, err)
}

func (p Pos) fail(cause, next string) error {
	return msg.WithHint(p.Wrap(syntaxError(cause)), next)
}

type syntaxError string

func (e syntaxError) Error() string { return string(e) }

// File is the content of one file.
type File struct {
	// Sandbox is empty if the file has no such block.
	Sandbox              Block
	Policies, Namespaces []Block
	// Notices name what was skipped.
	Notices []string
}

// A Block is a sandbox, a policy or a namespace.
type Block struct {
	Name    string  `json:"name"`
	Pos     Pos     `json:"pos"`
	Entries []Entry `json:"entries"`
}

// An Entry is one setting. A line that lists several hosts, ports or paths gives one for each.
type Entry struct {
	Key  Key      `json:"key"`
	Args []string `json:"args,omitempty"`
	Pos  Pos      `json:"pos"`
}

// Value returns the arguments as a file would hold them.
func (e Entry) Value() string {
	words := make([]string, len(e.Args))
	for i, arg := range e.Args {
		if words[i] = arg; e.Key != Allow && e.Key != Deny {
			words[i] = Quote(arg)
		}
	}
	if e.Key == Env {
		return strings.Join(words, " = ")
	}
	return strings.Join(words, " ")
}

// String is for the user's eyes, and is escaped.
func (e Entry) String() string {
	return msg.Escape(strings.TrimSpace(strings.ReplaceAll(string(e.Key), ".", " ") + " " + e.Value()))
}

// Quote returns s as one word of a file.
func Quote(s string) string {
	if tokens, err := lex("", s); err == nil && len(tokens) == 1 && tokens[0].kind == word && tokens[0].text == s {
		return s
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\t", `\t`).Replace(s) + `"`
}

// A Key names a setting. Keys are stored and shown in JSON, so they never change.
type Key string

// The settings. Each has one argument unless it says otherwise.
const (
	Wall        Key = "machine.wall"
	Level       Key = "machine.level"
	Image       Key = "machine.image"
	Kernel      Key = "machine.kernel"
	Disk        Key = "machine.disk"
	CPU         Key = "machine.cpu"
	Memory      Key = "machine.memory"
	MemoryMax   Key = "machine.memory_max"
	PIDs        Key = "machine.pids"
	TmpSize     Key = "machine.tmp_size"
	Nested      Key = "machine.nested" // none
	IdleTimeout Key = "machine.idle_timeout"

	KubeContext      Key = "machine.kube_context"
	KubeNamespace    Key = "machine.kube_namespace"
	KubeRuntimeClass Key = "machine.kube_runtime_class"
	KubeNodeSelector Key = "machine.kube_node_selector"
	KubeLinger       Key = "machine.kube_linger"

	Use      Key = "network.use"
	Allow    Key = "network.allow" // a rule, with any methods after it
	Deny     Key = "network.deny"
	Source   Key = "network.deny.source"
	Refresh  Key = "network.refresh"
	Open     Key = "network.open" // none
	HostPort Key = "network.host_port"

	Secret Key = "secrets" // NAME HOST... [shared] [from COMMAND]

	GitMode Key = "git.mode"
	Push    Key = "git.push" // REPOSITORY BRANCH...

	Protect Key = "paths.protect"
	Mask    Key = "paths.mask"
	Expose  Key = "paths.expose"
	Review  Key = "paths.review" // none

	Forward Key = "forwards"
	Copy    Key = "files"  // HOST [GUEST] [MODE]
	Share   Key = "shares" // HOST [GUEST] [ro|rw]
	Env     Key = "env"    // NAME [VALUE]

	OnCreate Key = "on.create"
	OnUp     Key = "on.up"

	DefaultAgent Key = "agent.default"
	// Instructions and AgentMemory have the text, or the word "file" and a path.
	Instructions Key = "agent.instructions"
	AgentMemory  Key = "agent.memory"

	Include Key = "includes"
)

// The settings that only a flag can give.
const (
	NoNetwork  Key = "no_network"  // none
	SSHAgent   Key = "ssh_agent"   // none
	BestEffort Key = "best_effort" // none
	Timeout    Key = "timeout"
)

// CheckName says whether s can name a sandbox, a policy, a namespace or a profile. Such names become file names.
func CheckName(s string) error {
	const maxName = 64
	valid := s != "" && len(s) <= maxName
	for i, c := range s {
		plain := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9'
		valid = valid && (plain || i > 0 && strings.ContainsRune("-_.", c))
	}
	if !valid {
		return msg.WithHint(fmt.Errorf("%q cannot be a name", s), "use up to 64 letters, digits, - _ and . and start with a letter or digit")
	}
	return nil
}
