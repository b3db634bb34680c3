// Package confine starts programs without privileges. Start reading at Start, in thread_linux.go.
//
// Capabilities, no_new_privs, seccomp filters and Landlock domains all belong to a thread, and its children inherit
// them. So one thread of the guest permanently gives up everything, and that thread forks every command. The other
// threads keep their capabilities over the sandbox's namespaces. Commands cannot reach those threads, because the guest
// is not dumpable, which blocks ptrace and access through /proc/1.
//
// There are two known gaps. The seccomp filter is a deny list, so it allows a system call that is newer than this
// package. Landlock is only a second layer over the mounts, and is used as far as the kernel supports it.
package confine
