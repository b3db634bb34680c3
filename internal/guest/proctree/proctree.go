// Package proctree finds and kills all that descends from one command, whatever has called setsid or lost its parent.
//
// A command gets a random number as its limit on file locks, which the kernel hands down and never enforces.
// That needs no control group, no privilege and no process in between. It is no boundary: a program that sets
// that limit, leaves its session and loses its parent is not found.
package proctree

// A Mark is what the processes of one command have in common. The zero Mark matches none.
type Mark uint64
