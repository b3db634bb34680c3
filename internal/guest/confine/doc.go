// Package confine starts programs with no privileges.
//
// Capabilities, no_new_privs, seccomp filters and Landlock domains all belong to a thread and pass
// to its children. So one thread of the guest gives up everything, for good, and forks every command.
// The other threads keep their capabilities over the sandbox's namespaces, out of the commands' reach:
// the guest is not dumpable, which bars ptrace and /proc/1.
//
// Known holes: the seccomp filter refuses by list, so a system call newer than this package is
// allowed; and Landlock is used as far as the kernel has it, as a second layer over the mounts.
package confine
