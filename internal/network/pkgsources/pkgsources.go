// Package pkgsources finds the package sources that the host's own tools are set to use, so that a sandbox reaches
// a company's mirrors with no set-up. Rules opens the way to them, and Inside points the tools at them.
//
// Only the user's and the system's settings count: nothing is read from a tree that a sandbox can write.
// A credential that is part of an address's path cannot be told from the rest, and is passed on with it.
package pkgsources

import (
	"context"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// maxFile bounds a settings file, and a tool's answer.
const maxFile = 1 << 20

// Settings tell the tools inside about the host's sources. They hold no credentials.
type Settings struct {
	Env []spec.Var
	// Npmrc and Condarc are the text of those files, or "" where the host has nothing to say.
	Npmrc, Condarc string
}

// Inside returns the settings for the tools inside. It reads a few small files and runs no program.
func Inside(h host.Host) Settings {
	m := newMachine(h, "/")
	return Settings{
		Env:     slices.Concat(m.goVars(), m.pipVars(), m.addressVars(condaVars), m.addressVars(otherVars)),
		Npmrc:   m.npmrc(),
		Condarc: m.condarc(),
	}
}

// Rules returns rules that allow the host's package sources. A tool that alone knows its default is asked,
// and its answer is kept in cacheDir. A tool that is missing or fails adds no rule.
func Rules(ctx context.Context, h host.Host, cacheDir string) []policy.Rule {
	return newMachine(h, "/").rules(ctx, cacheDir)
}

// A machine is a host whose system settings lie below root.
type machine struct {
	host.Host
	root string
}

func newMachine(h host.Host, root string) machine {
	// "npm run" exports the project's settings to the script that it runs.
	if h.Getenv("npm_execpath") != "" {
		h.Environ = slices.DeleteFunc(slices.Clone(h.Environ), func(entry string) bool { return strings.HasPrefix(entry, "npm_config_") })
	}
	return machine{h, root}
}

func (m machine) rules(ctx context.Context, cacheDir string) (rules []policy.Rule) {
	ask := asker{m, cacheDir}
	kinds := []struct {
		name    string
		sources func() []string
	}{
		{"Go modules", func() []string { return m.goSources(ctx, ask) }},
		{"npm packages", func() []string { return m.npmSources(ctx, ask) }},
		{"apt packages", m.aptSources},
		{"conda packages", func() []string { return m.condaSources(ctx, ask) }},
		{"Python packages", func() []string { return addresses(m.pipVars()) }},
		{"toolchains", func() []string { return addresses(m.addressVars(otherVars)) }},
	}
	found := make([][]string, len(kinds))
	var wg sync.WaitGroup
	for i, kind := range kinds {
		wg.Go(func() { found[i] = kind.sources() })
	}
	wg.Wait()

	seen := map[string]bool{}
	for i, kind := range kinds {
		for _, address := range found[i] {
			to, ok := endpoint(address)
			if !ok || seen[to] {
				continue
			}
			seen[to] = true
			if rule, err := policy.ParseRule(policy.Allow, to); err == nil {
				rule.Private, rule.Reason = true, kind.name+", from this machine's settings"
				rules = append(rules, rule)
			}
		}
	}
	return rules
}

// endpoint returns the one host and port of a web address. The host's loopback is never opened this way.
func endpoint(address string) (string, bool) {
	u, err := url.Parse(address)
	if err != nil {
		return "", false
	}
	port := u.Port()
	switch {
	case u.Scheme != "http" && u.Scheme != "https":
		return "", false
	case port == "" && u.Scheme == "http":
		port = "80"
	case port == "":
		port = "443"
	}
	if ip, err := netip.ParseAddr(u.Hostname()); err == nil {
		return net.JoinHostPort(ip.String(), port), ip.IsGlobalUnicast()
	}
	name, err := policy.ParseName(u.Hostname())
	return net.JoinHostPort(name, port), err == nil && name != "localhost" && !strings.HasSuffix(name, ".localhost")
}

// public returns one address without the parts that carry credentials.
func public(address string) string {
	scheme, rest, ok := strings.Cut(address, "://")
	if ok {
		scheme += "://"
	} else {
		scheme, rest = "", address
	}
	// A password is not always escaped, so it may hold any character. "/@" starts an npm scope.
	for at := len(rest) - 1; at >= 0; at-- {
		if rest[at] == '@' && (at == 0 || rest[at-1] != '/') {
			rest = rest[at+1:]
			break
		}
	}
	rest, _, _ = strings.Cut(rest, "?")
	// Conda's tokens follow /t/.
	if before, token, ok := strings.Cut(rest, "/t/"); ok && scheme != "" {
		_, after, _ := strings.Cut(token, "/")
		rest = before + "/" + after
	}
	return scheme + rest
}

const separators = " \t\r\n,|\"'[]{}"

// publicAll applies public to every address in a text, and keeps what is between them.
func publicAll(text string) string {
	var out strings.Builder
	for text != "" {
		end := wordEnd(text)
		out.WriteString(public(text[:end]))
		text = text[end:]
		rest := strings.TrimLeft(text, separators)
		out.WriteString(text[:len(text)-len(rest)])
		text = rest
	}
	return out.String()
}

// wordEnd finds the end of the first word. A separator can stand in a password, and brackets in an IPv6 address.
func wordEnd(text string) int {
	end := strings.IndexAny(text+" ", separators)
	scheme := strings.Index(text[:end], "://")
	if scheme < 0 {
		return end
	}
	start := scheme + len("://")
	authority := text[start : start+strings.IndexAny(text[start:]+" ", "/ \t\r\n")]
	start += strings.LastIndexByte(authority, '@') + 1
	if strings.HasPrefix(text[start:], "[") {
		start += strings.IndexByte(authority[strings.LastIndexByte(authority, '@')+1:], ']') + 1
	}
	return start + strings.IndexAny(text[start:]+" ", separators)
}

// otherVars each name the source of one more tool.
const otherVars = "COREPACK_NPM_REGISTRY RUSTUP_DIST_SERVER"

// addressVars returns those of the named variables that are set, without credentials.
func (m machine) addressVars(names string) (vars []spec.Var) {
	for name := range strings.FieldsSeq(names) {
		if value := m.Getenv(name); value != "" {
			vars = append(vars, spec.Var{Name: name, Value: publicAll(value)})
		}
	}
	return vars
}

func addresses(vars []spec.Var) (all []string) {
	for _, v := range vars {
		all = append(all, strings.Fields(v.Value)...)
	}
	return all
}

// read returns a file's text, or "" if it is missing, untrusted, too large or no regular file.
func (m machine) read(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return ""
	}
	resolved, _, err := m.Resolve(path)
	if err != nil {
		return ""
	}
	data, _ := safefs.ReadFile(os.OpenFile, resolved, maxFile) // one that cannot be read names no source
	return strings.TrimPrefix(string(data), "\ufeff")
}

// program returns the real path of a program on PATH, or "".
func (m machine) program(name string) string {
	path, err := m.LookPath(name)
	if err != nil {
		return ""
	}
	resolved, _, _ := m.Resolve(path)
	return resolved
}

func (m machine) configHome() string {
	if dir := m.Getenv("XDG_CONFIG_HOME"); dir != "" {
		return dir
	}
	return m.Home + "/.config"
}

// assignments adds the NAME=VALUE lines of a text to settings.
func assignments(settings map[string]string, text string) {
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(line, "="); ok {
			settings[strings.TrimSpace(name)] = strings.TrimSpace(value)
		}
	}
}
