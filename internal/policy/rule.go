// Package policy decides which connections a sandbox may make. It does no I/O.
package policy

// Action is what a rule does to the connections that it matches.
type Action uint8

// The actions. The zero value refuses.
const (
	Deny Action = iota
	Allow
)

// A Rule allows or denies a name, a wildcard, an address or a range, on one port or all.
type Rule struct {
	Action Action
}

// A Layer is a set of rules from one source.
type Layer struct {
	Name  string
	Rules []Rule
}
