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

func (b *builder) hostPort(s Setting) error {
	// clawk writes HOST:GUEST here, which is understood where the two are the same.
	ports, err := ParseForward(s.Args[0])
	if err == nil && ports.Host != ports.Guest {
		err = errors.New("a host port has the same number inside")
	}
	if err != nil {
		return s.fail(err, "give one port, such as 5432")
	}
	if _, offline := b.last(modfile.NoNetwork); offline && !s.isFlag() || slices.Contains(b.HostPorts, ports.Host) {
		return nil
	}
	b.HostPorts = append(b.HostPorts, ports.Host)
	return b.checkPorts(s)
}

func (b *builder) forward(s Setting) error {
	if auto, ok := ParseAuto(s.Args[0]); ok {
		b.Auto = auto
		return nil
	}
	forward, err := ParseForward(s.Args[0])
	if err != nil {
		return s.fail(err, "write HOST[:GUEST], such as 8080:80, or auto or no-auto; an agent's own -p goes after --")
	}
	if !slices.Contains(b.Forwards, forward) {
		b.Forwards = append(b.Forwards, forward)
	}
	return b.checkPorts(s)
}

func (b *builder) checkPorts(s Setting) error {
	for i, f := range b.Forwards {
		if slices.ContainsFunc(b.Forwards[:i], func(other spec.Forward) bool { return other.Host == f.Host }) ||
			slices.Contains(b.HostPorts, f.Host) || slices.Contains(b.HostPorts, f.Guest) {
			return s.fail(fmt.Errorf("another forward or host port has a port of %s", s.Args[0]), "give each a port of its own")
		}
	}
	return nil
}

func (b *builder) sshAgent(s Setting) error {
	b.SSHAgent = b.host.Getenv("SSH_AUTH_SOCK")
	if info, err := os.Stat(b.SSHAgent); !b.Looking && (err != nil || info.Mode().Type() != fs.ModeSocket) {
		return s.fail(errors.New("SSH_AUTH_SOCK names no socket"), `start an agent first: eval "$(ssh-agent)" && ssh-add`)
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

// ParseForward reads HOST[:GUEST].
func ParseForward(text string) (f spec.Forward, err error) {
	outer, inner, both := strings.Cut(text, ":")
	if f.Host, err = parsePort(outer); err != nil || !both {
		return spec.Forward{Host: f.Host, Guest: f.Host}, err
	}
	f.Guest, err = parsePort(inner)
	return f, err
}

// ParseAuto reads the two words that can stand in place of a forward.
func ParseAuto(word string) (spec.Auto, bool) {
	auto, ok := map[string]spec.Auto{"auto": spec.AutoOn, "no-auto": spec.AutoOff}[strings.ToLower(word)]
	return auto, ok
}

func forwardEntries(words []string) (entries []modfile.Entry) {
	for _, word := range words {
		entries = append(entries, modfile.Entry{Key: modfile.Forward, Args: []string{word}, Pos: modfile.Pos{File: LayerForwards}})
	}
	return entries
}

// CheckForwards reports a mistake in the settings as they would be with other edits of `paddock forward`.
func (c *Config) CheckForwards(saved []string) error {
	edited := *c
	edited.Settings = slices.DeleteFunc(slices.Clone(c.Settings), func(s Setting) bool { return s.Layer == LayerForwards })
	edited.add(forwardEntries(saved), Setting{Layer: LayerForwards})
	return edited.Check()
}
