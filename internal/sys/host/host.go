// Package host describes the user and the environment that paddock was started with. Other packages take a [Host]
// instead of reading the process's own state. A Host also resolves paths and finds programs without trusting anything
// that a sandbox can write. Start reading at [Current].
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Host describes the user's side of the wall.
type Host struct {
	UID, GID int
	// Home is $HOME as the user has spelled it. RealHome is the same directory with symlinks resolved.
	Home, RealHome string
	// Environ holds NAME=VALUE entries, which include real secrets.
	Environ []string
	// Given holds the secrets that a program has passed by value through the Go API, keyed by NAME@HOST[,HOST]. They
	// are not in any environment.
	Given map[string]string
	// Untrusted lists the real paths of the directories that a sandbox can write. The host runs no program from them,
	// and follows no symlink in them.
	Untrusted []string
	// Behind is the real user, if this Host is made up for a trial run. Only the real user's logins can reach a cluster
	// or a remote engine.
	Behind *Host
}

// Current describes this process.
func Current() (Host, error) {
	h := Host{UID: os.Geteuid(), GID: os.Getegid(), Environ: os.Environ()}
	home := h.Getenv("HOME")
	if home == "" {
		if account, err := user.LookupId(strconv.Itoa(h.UID)); err == nil {
			home = account.HomeDir
		}
	}
	if !filepath.IsAbs(home) {
		return Host{}, msg.WithHint(errors.New("HOME is not an absolute path"), "set HOME to your home directory")
	}
	h.Home = filepath.Clean(home)
	h.RealHome = h.Home
	// Service accounts often have a home directory that does not exist. The sandbox still gets a home at that path.
	if resolved, err := filepath.EvalSymlinks(h.Home); err == nil {
		h.RealHome = resolved
	}
	return h, nil
}

// LookupEnv returns a variable's value and whether it is set.
func (h Host) LookupEnv(name string) (string, bool) {
	for _, entry := range slices.Backward(h.Environ) {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// Getenv returns a variable's value, or "" if it is not set.
func (h Host) Getenv(name string) string {
	value, _ := h.LookupEnv(name)
	return value
}

// GivenFor returns the value that a program has passed for a secret, if it was passed for exactly these hosts.
func (h Host) GivenFor(name string, hosts []string) string {
	return h.Given[name+"@"+strings.Join(hosts, ",")]
}

// Trusts reports whether path is outside every untrusted directory. It does not resolve symlinks.
func (h Host) Trusts(path string) bool {
	return !slices.ContainsFunc(h.Untrusted, func(dir string) bool { return Within(dir, path) })
}

// LookPath finds a program on PATH, skipping any that a sandbox could have put there.
func (h Host) LookPath(name string) (string, error) {
	for _, dir := range filepath.SplitList(h.Getenv("PATH")) {
		path := filepath.Join(dir, name)
		if !filepath.IsAbs(path) {
			continue
		}
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Mode()&0o111 == 0 {
			continue
		}
		if _, _, err := h.Resolve(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s: %w", name, exec.ErrNotFound)
}

// Command prepares to run a program on the host. The program runs in /, so that it reads no project's settings.
func (h Host) Command(ctx context.Context, name string, args ...string) (*exec.Cmd, error) {
	path, err := h.LookPath(name)
	if err != nil {
		return nil, err
	}
	// Shims and "#!/usr/bin/env" lines search PATH again, so untrusted directories are removed from it.
	dirs := slices.DeleteFunc(filepath.SplitList(h.Getenv("PATH")), func(dir string) bool {
		_, _, err := h.Resolve(dir)
		return err != nil
	})
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Dir = "/"
	cmd.Env = append(slices.Clone(h.Environ), "PATH="+strings.Join(dirs, string(filepath.ListSeparator)))
	return cmd, nil
}
