// Package local starts a guest that descends from this process and has a link of two sockets, for the walls made of namespaces.
package local
