package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// addHostPort makes a port of the host's loopback reachable inside. With --no-network, only a flag can do that.
func (b *builder) addHostPort(setting Setting) error {
	// clawk writes HOST:GUEST here. That form is accepted if both ports are the same.
	ports, err := ParseForward(setting.Args[0])
	if err == nil && ports.Host != ports.Guest {
		err = errors.New("a host port has the same number inside")
	}
	if err != nil {
		return setting.fail(err, "give one port, such as 5432")
	}
	_, offline := b.last(modfile.NoNetwork)
	if (offline && !setting.isFlag()) || slices.Contains(b.HostPorts, ports.Host) {
		return nil
	}
	b.HostPorts = append(b.HostPorts, ports.Host)
	return b.checkPorts(setting)
}

func (b *builder) addForward(setting Setting) error {
	if auto, ok := ParseAuto(setting.Args[0]); ok {
		b.Auto = auto
		return nil
	}
	forward, err := ParseForward(setting.Args[0])
	if err != nil {
		return setting.fail(err, "write HOST[:GUEST], such as 8080:80, or auto or no-auto; an agent's own -p goes after --")
	}
	if !slices.Contains(b.Forwards, forward) {
		b.Forwards = append(b.Forwards, forward)
	}
	return b.checkPorts(setting)
}

// checkPorts fails, blaming s, if two forwards use the same port of the host, or a forward clashes with a host port.
func (b *builder) checkPorts(s Setting) error {
	for i, f := range b.Forwards {
		duplicate := slices.ContainsFunc(b.Forwards[:i], func(other spec.Forward) bool { return other.Host == f.Host })
		if duplicate || slices.Contains(b.HostPorts, f.Host) || slices.Contains(b.HostPorts, f.Guest) {
			return s.fail(fmt.Errorf("another forward or host port has a port of %s", s.Args[0]), "give each a port of its own")
		}
	}
	return nil
}

// setSSHAgent applies --ssh-agent or its line. With no agent the flag fails, but the line does not, because a file also
// applies where there is none, as in a cron job.
func (b *builder) setSSHAgent(setting Setting) error {
	socket := b.host.Getenv("SSH_AUTH_SOCK")
	info, err := os.Stat(socket)
	switch {
	case b.DisplayOnly || err == nil && info.Mode().Type() == fs.ModeSocket:
		b.SSHAgent = socket
	case setting.isFlag():
		return setting.fail(errors.New("SSH_AUTH_SOCK names no socket"), `start an agent first: eval "$(ssh-agent)" && ssh-add`)
	default:
		b.notice(setting, "SSH_AUTH_SOCK names no socket, so the sandbox gets no ssh agent")
	}
	return nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", text)
	}
	return uint16(port), nil
}

// ParseForward parses HOST[:GUEST]. GUEST defaults to HOST.
func ParseForward(text string) (f spec.Forward, err error) {
	hostPort, guestPort, hasGuest := strings.Cut(text, ":")
	f.Host, err = parsePort(hostPort)
	if err != nil || !hasGuest {
		return spec.Forward{Host: f.Host, Guest: f.Host}, err
	}
	f.Guest, err = parsePort(guestPort)
	return f, err
}

// ParseAuto parses "auto" or "no-auto", which can be given in place of a forward.
func ParseAuto(word string) (spec.Auto, bool) {
	switch strings.ToLower(word) {
	case "auto":
		return spec.AutoOn, true
	case "no-auto":
		return spec.AutoOff, true
	}
	return 0, false
}

// forwardEntries converts the forwards that `paddock forward` has saved to entries.
func forwardEntries(words []string) (entries []modfile.Entry) {
	for _, word := range words {
		entries = append(entries, modfile.Entry{Key: modfile.Forward, Args: []string{word}, Pos: modfile.Pos{File: LayerForwards}})
	}
	return entries
}

// CheckForwards reports any mistake that the settings would have if saved replaced the forwards of `paddock forward`.
func (c *Config) CheckForwards(saved []string) error {
	edited := *c
	edited.Settings = slices.DeleteFunc(slices.Clone(c.Settings), func(s Setting) bool { return s.Layer == LayerForwards })
	edited.add(forwardEntries(saved), Setting{Layer: LayerForwards})
	return edited.Check()
}
