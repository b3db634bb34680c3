// Package native is the wall made of Linux namespaces. It needs no root and no helper program.
package native

// Wall starts the running binary as the guest, in new user, mount, pid, network, IPC, UTS and cgroup namespaces.
type Wall struct{}
