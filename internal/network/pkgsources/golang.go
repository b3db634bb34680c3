package pkgsources

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// goNames say where modules and toolchains come from.
const goNames = "GOPROXY GOSUMDB GOPRIVATE GONOPROXY GONOSUMDB GOINSECURE GOTOOLCHAIN"

// goVars returns what the user has set, in the environment or with "go env -w".
func (m machine) goVars() (vars []spec.Var) {
	dir := m.configHome()
	if runtime.GOOS == "darwin" {
		dir = m.Home + "/Library/Application Support"
	}
	file := map[string]string{}
	assignments(file, m.read(cmp.Or(m.Getenv("GOENV"), dir+"/go/env")))
	for name := range strings.FieldsSeq(goNames) {
		if value := cmp.Or(m.Getenv(name), file[name]); value != "" {
			vars = append(vars, spec.Var{Name: name, Value: publicAll(value)})
		}
	}
	return vars
}

func (m machine) goSources(ctx context.Context, a asker) []string {
	settings := map[string]string{}
	if program := m.program("go"); program != "" {
		assignments(settings, m.read(filepath.Join(cmp.Or(m.Getenv("GOROOT"), filepath.Join(program, "../..")), "go.env")))
	}
	for _, v := range m.goVars() {
		settings[v.Name] = v.Value
	}
	var sources []string
	for _, setting := range []struct {
		name  string
		parse func(string) []string
	}{{"GOPROXY", goProxies}, {"GOSUMDB", goSumDB}} {
		if value := settings[setting.name]; value != "" {
			sources = append(sources, setting.parse(publicAll(value))...)
			continue
		}
		// The go on PATH is a shim, or is older than go.env.
		sources = append(sources, a.ask(ctx, question{
			name: strings.ToLower(setting.name), tool: "go", args: []string{"env", setting.name},
			env:   []string{"GOENV=off", "GOTOOLCHAIN=local"},
			parse: func(out []byte) []string { return setting.parse(string(out)) },
		})...)
	}
	return sources
}

func goProxies(value string) (sources []string) {
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '|' }) {
		switch entry = strings.TrimSpace(entry); {
		case entry == "off" || entry == "direct":
			// Go looks no further down the list.
			return sources
		case strings.Contains(entry, ":/"):
			sources = append(sources, entry)
		case strings.ContainsAny(entry, ".:/"):
			sources = append(sources, "https://"+entry)
		}
	}
	return sources
}

// goSumDB reads "NAME", "NAME+KEY" or "NAME+KEY URL".
func goSumDB(value string) []string {
	switch words := strings.Fields(value); {
	case len(words) == 0 || words[0] == "off":
		return nil
	case len(words) > 1:
		return words[1:2]
	default:
		name, _, _ := strings.Cut(words[0], "+")
		return []string{"https://" + name}
	}
}
