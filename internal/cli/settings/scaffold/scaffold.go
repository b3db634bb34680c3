// Package scaffold writes a first paddock.mod for a project.
//
// The project may be a stranger's. So whatever would grant something is only suggested, in a
// comment, and the file as written needs no trust.
package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	name = "paddock.mod"
	// maxRead bounds what is read of each of the project's files.
	maxRead      = 256 << 10
	maxSuggested = 4
)

// A kind of project is known by a file in its root. Of those with one title, the first counts.
type kind struct {
	marker, title, setUp string
}

func kinds() []kind {
	return []kind{
		{"go.mod", "Go", "go mod download"},
		{"pnpm-lock.yaml", "Node", "pnpm install"}, {"yarn.lock", "Node", "yarn install"}, {"bun.lock", "Node", "bun install"},
		{"package-lock.json", "Node", "npm ci"}, {"package.json", "Node", "npm install"},
		{"Cargo.toml", "Rust", "cargo fetch"},
		{"uv.lock", "Python", "uv sync"}, {"requirements.txt", "Python", "pip install --user -r requirements.txt"},
		{"pyproject.toml", "Python", "pip install --user -e ."},
		{"Gemfile", "Ruby", "bundle install"}, {"pom.xml", "Maven", "mvn -q dependency:resolve"},
		{"composer.json", "PHP", "composer install"}, {"mix.exs", "Elixir", "mix deps.get"},
	}
}

// Write makes the file in dir and returns its path. It overwrites nothing.
func Write(dir string) (string, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return "", err
	}
	defer root.Close()
	for _, existing := range []string{name, "clawk.mod"} {
		if _, err := root.Lstat(existing); err == nil {
			return "", msg.WithHint(fmt.Errorf("%s is there already", filepath.Join(dir, existing)), "edit it; paddock config shows what it comes to")
		}
	}
	content := project{root}.render()
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		_, err = file.WriteString(content)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return "", msg.WithHint(fmt.Errorf("writing in %s: %w", dir, err), "check that the directory is yours to write")
	}
	return filepath.Join(dir, name), nil
}

type project struct{ root *os.Root }

func (p project) has(pattern string) bool {
	found, _ := fs.Glob(p.root.FS(), pattern)
	return len(found) > 0
}

func (p project) read(names ...string) string {
	var all strings.Builder
	for _, name := range names {
		content, _ := safefs.ReadFile(p.root.OpenFile, name, maxRead) // a file that cannot be read suggests nothing
		all.Write(content)
	}
	return all.String()
}

func (p project) render() string {
	var titles, commands []string
	for _, k := range kinds() {
		if p.has(k.marker) && !slices.Contains(titles, k.title) {
			titles, commands = append(titles, k.title), append(commands, modfile.Quote(k.setUp))
		}
	}
	var b strings.Builder
	line := func(parts ...string) { b.WriteString(strings.Join(parts, "") + "\n") }
	line("# The sandbox for this project. Take the # off what you need; each user then runs `paddock trust` once.")
	line("paddock 1\n\nsandbox (\n    network (")
	if len(titles) > 0 {
		line("        # The main code hosts, and the package sources for ", strings.Join(titles, " and "), ", are allowed already.")
	}
	line("        # allow api.example.com *.cdn.example.com")
	compose := p.read("compose.yaml", "compose.yml", "docker-compose.yml", "docker-compose.yaml")
	for _, service := range [][2]string{{"postgres", "5432"}, {"mysql", "3306"}, {"redis", "6379"}, {"mongo", "27017"}} {
		if strings.Contains(compose, service[0]) {
			line("        # host_port ", service[1], "    # ", service[0], ", on your machine")
		}
	}
	line("    )\n    secrets (\n        # The value comes from your environment, stays outside, and goes only to that host.")
	for _, variable := range p.credentials() {
		line("        # ", variable, " api.example.com")
	}
	line("    )\n    paths (")
	if p.has(".github/workflows") {
		line("        # protect .github/workflows")
	} else {
		line("        # protect deploy/")
	}
	secret := slices.DeleteFunc([]string{"*.pem", "*.key", "*.p12", "*.tfstate", "*.tfvars"}, func(pattern string) bool { return !p.has(pattern) })
	if len(secret) > 0 {
		line("        mask ", strings.Join(secret, " "))
	}
	line("    )")
	if len(commands) > 0 {
		line("    # on create ( ", strings.Join(commands, " "), " )")
	}
	line(")")
	return b.String()
}

// credentials lists the variables of the project's sample settings that look like one.
func (p project) credentials() []string {
	var names []string
	for line := range strings.Lines(p.read(".env.example", ".env.sample", ".env.template")) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		credential := strings.HasSuffix(name, "_KEY") || strings.HasSuffix(name, "_TOKEN")
		if credential && modfile.IsVariable(name) && len(name) < 64 && len(names) < maxSuggested && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if names == nil {
		return []string{"API_KEY"}
	}
	return names
}
