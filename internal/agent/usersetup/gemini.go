package usersetup

import (
	"maps"
	"os"
	"path/filepath"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

func (r *reader) readGemini() {
	r.locate(".gemini", "GEMINI_CLI_HOME", ".gemini")
	r.findServerLogins(filepath.Join(r.dir, "mcp-oauth-tokens.json"))
	settings := r.load("settings.json")
	r.readGeminiRouting(textAt(objectAt(settings, "security", "auth"), "selectedType"))
	// The agent's profile chooses the way to log in, and turns updates off.
	delete(objectAt(settings, "security"), "auth")
	delete(objectAt(settings, "general"), "enableAutoUpdate")
	delete(objectAt(settings, "tools"), "sandbox")
	delete(objectAt(settings, "security"), "toolSandboxing")
	r.carryServers(r.section(settings, "mcpServers"), "")
	r.carryHooksAt(settings, "hooks")
	for _, key := range []string{"discoveryCommand", "callCommand"} {
		r.carryCommand(owner{name: "tools", title: "your tools setting"}, objectAt(settings, "tools"), key)
	}
	r.load("keybindings.json")
	r.load("mcp-server-enablement.json")
	maps.DeleteFunc(r.load("trustedFolders.json"), func(dir string, _ any) bool { return !r.Project.has(dir) })
	r.showDirs(false, "policies")
	r.readGeminiExtensions()
	// Only a system file that belongs to root can override a project's settings, and a sandbox has no root.
	if objectAt(r.projectSettings(".gemini/settings.json"), "security")["toolSandboxing"] == true {
		r.out.Notices = append(r.out.Notices,
			"the project's .gemini/settings.json turns on security.toolSandboxing, which cannot work inside, and which paddock cannot override"+
				"\n  move it to ~/.gemini/settings.json, where it holds outside only")
	}
}

// readGeminiRouting reads the routing in ~/.gemini/.env, which applies where the environment has none. authType is the
// way of logging in that the user has chosen, if any.
func (r *reader) readGeminiRouting(authType string) {
	const keyVariable, vertexVariable = "GEMINI_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI"
	data, _ := r.readFile(filepath.Join(r.dir, ".env"), secrets.MaxScrub) // Most users have none.
	for _, name := range []string{"GOOGLE_GEMINI_BASE_URL", "GOOGLE_CLOUD_PROJECT", "GEMINI_MODEL", vertexVariable} {
		value, _ := secrets.Lookup(data, name)
		if value != "" && r.Host.Getenv(name) == "" {
			r.give(name, value)
		}
	}
	if authType == "vertex-ai" {
		r.give(vertexVariable, "true")
	}
	key, _ := secrets.Lookup(data, keyVariable)
	if key != "" && r.Host.Getenv(keyVariable) == "" && authType != "oauth-personal" {
		r.setKey(Key{Variable: keyVariable, Value: key})
	}
}

func (r *reader) readGeminiExtensions() {
	r.load("extensions/extension-enablement.json")
	dir, guest := filepath.Join(r.dir, "extensions"), filepath.Join(r.Host.RealHome, r.insideDir, "extensions")
	r.out.EntryDirs = append(r.out.EntryDirs, guest)
	entries, _ := os.ReadDir(dir) // Most users have none.
	for _, entry := range entries {
		name := entry.Name()
		path := filepath.Join(dir, name)
		if !entry.Type().IsRegular() && r.show(spec.AgentPath{Host: path, Guest: filepath.Join(guest, name), Published: true}) {
			r.readPluginServers(name, path, "gemini-extension.json")
		}
	}
}
