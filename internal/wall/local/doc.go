// Package local starts a guest as a descendant of this process, linked to it by two sockets. It holds the code that
// the native and bwrap walls share. Start at [Start].
package local
