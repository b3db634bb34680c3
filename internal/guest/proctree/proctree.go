// Package proctree finds and kills all descendants of a command, even those that have called setsid or lost their
// parent. Start reading at [New] and [Mark.Kill].
//
// Each command gets a random number as its limit on file locks (RLIMIT_LOCKS), which children inherit and the kernel
// never enforces. This needs no cgroup, no privilege and no intermediate process. It is not a security boundary: a
// program that changes that limit, leaves its session and loses its parent is not found.
package proctree

// A Mark identifies the processes of one command. The zero Mark matches no process.
type Mark uint64
