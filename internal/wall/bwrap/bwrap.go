// Package bwrap is the wall made of Linux namespaces, for a host that allows them only to bubblewrap.
//
// Where bubblewrap can leave the guest its capabilities, the guest builds the sandbox, just as behind the native wall.
// Otherwise bubblewrap builds the tree from the plan, and the guest checks it before anything runs. Such a guest
// can neither capture traffic nor mount, so it ends the sandbox when a cover is missing.
package bwrap

// Wall starts the running binary as the guest, through the bwrap on PATH.
type Wall struct{}
