// Package audit keeps a sandbox's log: JSON Lines in numbered files, each line holding the hash of the one before.
//
// A run writes through a Log, and anything else through Append. Reader lists and follows, and Verify
// checks the chain. Each takes the sandbox's state directory. docs/reference/log.md describes the format.
package audit

import "time"

// version is that of the format. Fields and kinds are added without raising it.
const version = 1

// Kind says what happened.
type Kind string

// The kinds of Event.
const (
	Start      Kind = "start"
	Stop       Kind = "stop"
	Command    Kind = "command"
	Exit       Kind = "exit"
	Connection Kind = "connection" // or with no port a look-up
	Close      Kind = "close"      // of a connection, with its bytes
	Request    Kind = "request"
	Push       Kind = "push"
	Sign       Kind = "sign"  // by the user's ssh agent
	Renew      Kind = "renew" // of a secret
	Guard      Kind = "guard"
	Rules      Kind = "rules"
	Approval   Kind = "approval" // what became of a held connection
	Lost       Kind = "lost"     // Count events could not be written
	Repair     Kind = "repair"   // of the log itself
)

// Verdict says what became of traffic.
type Verdict string

// The verdicts.
const (
	Allowed Verdict = "allowed"
	Refused Verdict = "refused"
	Failed  Verdict = "failed" // allowed, but it did not get through
)

// An Event is one thing that happened. Its texts may be hostile: they are cleaned when it is written.
type Event struct {
	Time time.Time `json:"time"`
	// Run tells apart the runs that share a log.
	Run  string `json:"run,omitempty"`
	Kind Kind   `json:"event"`

	Level string   `json:"level,omitempty"`
	Wall  string   `json:"wall,omitempty"`
	Agent string   `json:"agent,omitempty"`
	Argv  []string `json:"argv,omitempty"`

	Verdict Verdict `json:"verdict,omitempty"`
	// Via names the bridge, for traffic that is not the network's.
	Via        string   `json:"via,omitempty"`
	Host       string   `json:"host,omitempty"`
	Port       uint16   `json:"port,omitempty"`
	Method     string   `json:"method,omitempty"`
	Action     string   `json:"action,omitempty"`
	Path       string   `json:"path,omitempty"`
	Repository string   `json:"repository,omitempty"`
	Refs       []string `json:"refs,omitempty"`
	// Status is a command's or a response's.
	Status       *int     `json:"status,omitempty"`
	Sent         int64    `json:"sent,omitempty"`
	Received     int64    `json:"received,omitempty"`
	Milliseconds int64    `json:"duration_ms,omitempty"`
	Secrets      []string `json:"secrets,omitempty"`

	Rule   string `json:"rule,omitempty"`
	Layer  string `json:"layer,omitempty"`
	Origin string `json:"origin,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Remedy is the next step, where no rule would help.
	Remedy string `json:"remedy,omitempty"`
	// Allow is the rule, word by word, that would let refused traffic through.
	Allow []string `json:"allow,omitempty"`

	// Count, if set, makes this the sum of so many events that have no line of their own.
	Count int64 `json:"count,omitempty"`
}

// A Record is an Event in its place in the chain.
type Record struct {
	Version int   `json:"v"`
	Seq     int64 `json:"seq"`
	Event
	// Prev is the SHA-256 of the line before, with its newline.
	Prev string `json:"prev"`
}

// Append writes events to the log of the sandbox that is kept in dir, at once.
func Append(dir string, events ...Event) error {
	now, clean := time.Now(), make([]Event, len(events))
	for i, e := range events {
		e.Time = now
		clean[i] = cleaner{}.event(e)
	}
	_, err := chainIn(dir).append(clean)
	return err
}

// RuleChange describes a change to the rules: what was done, such as "allow", to which rule, in which layer.
func RuleChange(action, rule, layer string) Event {
	return Event{Kind: Rules, Action: action, Rule: rule, Layer: layer}
}
