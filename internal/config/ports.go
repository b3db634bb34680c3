package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/hint"
	"github.com/paddock-sandbox/paddock/internal/host"
	"github.com/paddock-sandbox/paddock/internal/spec"
)

func resolvePorts(h host.Host, f Flags, s *spec.Spec) error {
	for _, text := range f.HostPorts {
		port, err := parsePort(text)
		if err != nil {
			return badFlag("host-port", text, err, "write --host-port 5432")
		}
		if !slices.Contains(s.HostPorts, port) {
			s.HostPorts = append(s.HostPorts, port)
		}
	}
	for _, text := range f.Publish {
		forward, err := parseForward(text)
		switch {
		case err != nil:
			return badFlag("publish", text, err, "write -p HOST[:GUEST], such as -p 8080:80; an agent's own -p goes after --")
		case slices.Contains(s.Forwards, forward):
			continue
		case slices.ContainsFunc(s.Forwards, func(other spec.Forward) bool { return other.Host == forward.Host }),
			slices.Contains(s.HostPorts, forward.Host), slices.Contains(s.HostPorts, forward.Guest):
			return badFlag("publish", text, errors.New("another -p or --host-port has that port"), "give each a port of its own")
		}
		s.Forwards = append(s.Forwards, forward)
	}
	if f.SSHAgent {
		s.SSHAgent = h.Getenv("SSH_AUTH_SOCK")
		if info, err := os.Stat(s.SSHAgent); err != nil || info.Mode().Type() != fs.ModeSocket {
			return hint.With(errors.New("--ssh-agent: SSH_AUTH_SOCK names no socket"), `start an agent first: eval "$(ssh-agent)" && ssh-add`)
		}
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

// parseForward reads HOST[:GUEST].
func parseForward(text string) (f spec.Forward, err error) {
	outer, inner, both := strings.Cut(text, ":")
	if f.Host, err = parsePort(outer); err != nil || !both {
		return spec.Forward{Host: f.Host, Guest: f.Host}, err
	}
	f.Guest, err = parsePort(inner)
	return f, err
}
