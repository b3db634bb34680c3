// Package native is the wall that is made of Linux namespaces. It needs neither root nor a helper program. Start at
// [Wall.Start].
package native

// Wall starts the running binary as the guest, in new user, mount, pid, network, IPC, UTS and cgroup namespaces.
type Wall struct{}
