package usersetup

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// findServerLogins sets r.loggedIn from the file in which the agent keeps its OAuth tokens for MCP servers. They stay
// outside, since an agent inside would spend their refresh tokens.
func (r *reader) findServerLogins(path string) {
	tree, _ := r.parseFile(path) // Most users have no such file.
	table, _ := tree.(object)
	if r.Kind == Claude {
		table = objectAt(table, "mcpOAuth")
	}
	// OpenCode's keys are the servers' names. The other agents name the server in each entry.
	if r.Kind == OpenCode {
		r.loggedIn = sortedKeys(table)
		return
	}
	list, _ := tree.([]any)
	for _, item := range slices.AppendSeq(list, maps.Values(table)) {
		entry, _ := item.(object)
		r.loggedIn = append(r.loggedIn, cmp.Or(textAt(entry, "serverName"), textAt(entry, "server_name")))
	}
}

// openCodeLoginsFile returns the file for findServerLogins, which OpenCode does not keep with its settings.
func (r *reader) openCodeLoginsFile() string {
	dir := cmp.Or(r.Host.Getenv("XDG_DATA_HOME"), filepath.Join(r.Host.RealHome, ".local/share"))
	return filepath.Join(dir, "opencode/mcp-auth.json")
}

// nameLogin tells the user if a remote server will lack its OAuth login.
func (r *reader) nameLogin(o owner, server object) {
	// Claude Code calls a plugin's server plugin:PLUGIN:NAME.
	hasLogin := slices.ContainsFunc(r.loggedIn, func(name string) bool { return name == o.name || strings.HasSuffix(name, ":"+o.name) })
	if hasLogin || objectAt(server, "oauth") != nil {
		r.leaveOut("your OAuth login to %s; if it also takes a token, put that in its headers", o.title)
	}
}
