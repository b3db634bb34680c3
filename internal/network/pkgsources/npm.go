package pkgsources

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// npmRegistries returns the settings "registry" and "@SCOPE:registry", from npm's global file, the user's and the environment.
func (m machine) npmRegistries() map[string]string {
	env := map[string]string{}
	for _, entry := range m.Environ {
		const prefix = "npm_config_"
		if len(entry) > len(prefix) && strings.EqualFold(entry[:len(prefix)], prefix) {
			if name, value, _ := strings.Cut(entry[len(prefix):], "="); value != "" {
				env[strings.ToLower(name)] = value
			}
		}
	}
	user := map[string]string{}
	parseAssignments(user, m.readSettings(cmp.Or(env["userconfig"], m.Home+"/.npmrc")))
	maps.Copy(user, env)

	global := m.npmValue(user["globalconfig"])
	if global == "" {
		prefix := m.npmValue(user["prefix"])
		if prefix == "" {
			prefix = filepath.Join(cmp.Or(m.findProgram("node"), "/usr/bin/node"), "../..")
		}
		global = filepath.Join(prefix, "etc/npmrc")
	}
	all := map[string]string{}
	// Distributions move the global file to /etc.
	parseAssignments(all, m.readSettings(filepath.Join(m.root, "etc/npmrc")))
	parseAssignments(all, m.readSettings(global))
	maps.Copy(all, user)

	registries := map[string]string{}
	for name, value := range all {
		if name == "registry" || strings.HasPrefix(name, "@") && strings.HasSuffix(name, ":registry") {
			if address := stripCredentials(m.npmValue(value)); address != "" && !strings.ContainsAny(name+address, " \r\n") {
				registries[name] = address
			}
		}
	}
	return registries
}

// npmValue removes quotes and comments from a value, and expands "~/" and ${VARIABLES}. A variable whose name suggests
// a credential expands to nothing.
func (m machine) npmValue(value string) string {
	if value != "" && (value[0] == '"' || value[0] == '\'') {
		value, _, _ = strings.Cut(value[1:], value[:1])
	} else if end := strings.IndexAny(value, ";#"); end >= 0 && !strings.Contains(value[end:], "@") {
		value = strings.TrimSpace(value[:end])
	}
	if rest, ok := strings.CutPrefix(value, "~/"); ok {
		value = m.Home + "/" + rest
	}
	return os.Expand(value, func(name string) string {
		for word := range strings.FieldsSeq("TOKEN KEY SECRET PASS AUTH") {
			if strings.Contains(strings.ToUpper(name), word) {
				return ""
			}
		}
		return m.Getenv(strings.TrimSuffix(name, "?"))
	})
}

// npmrc returns an .npmrc with only the host's registries, and no credentials.
func (m machine) npmrc() string {
	var text strings.Builder
	registries := m.npmRegistries()
	for _, name := range slices.Sorted(maps.Keys(registries)) {
		text.WriteString(name + "=" + registries[name] + "\n")
	}
	return text.String()
}

// npmSources returns the configured registries. If no default registry is set, it asks npm for its built-in one.
func (m machine) npmSources(ctx context.Context, runner toolRunner) []string {
	registries := m.npmRegistries()
	sources := slices.Sorted(maps.Values(registries))
	if registries["registry"] != "" {
		return sources
	}
	// Keep npm from reading any settings file, because the user's could be a symlink into the workspace.
	scratch := filepath.Join(runner.cacheDir, "mirrors/npm")
	return append(sources, runner.query(ctx, toolQuery{
		name: "npm", tool: "npm",
		args: []string{
			"config", "get", "registry", "--userconfig=" + scratch + "/no-user", "--globalconfig=" + scratch + "/no-global",
			"--cache=" + scratch, "--logs-max=0", "--update-notifier=false",
		},
		parse: func(out []byte) []string { return strings.Fields(string(out)) },
	})...)
}
