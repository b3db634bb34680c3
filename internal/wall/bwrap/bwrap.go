// Package bwrap is the wall that is made of Linux namespaces, for a host that allows only bubblewrap to create them.
// Start at [Wall.Start].
//
// If bubblewrap can let the guest keep its capabilities, the guest builds the sandbox just as it does behind the
// native wall. Otherwise bubblewrap makes the mounts (plan_linux.go decides which, and args_linux.go turns them into
// arguments), and the guest verifies them before anything runs. A guest without capabilities can neither capture
// traffic nor mount, so it stops the sandbox if a cover goes missing.
package bwrap

// Wall starts the running binary as the guest, through the bwrap on PATH.
type Wall struct{}
