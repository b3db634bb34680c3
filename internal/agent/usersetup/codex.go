package usersetup

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

func (r *reader) readCodex() {
	r.locate(".codex", "CODEX_HOME", "")
	r.findServerLogins(filepath.Join(r.dir, ".credentials.json"))
	config := r.load("config.toml")
	// The layers of the profile in use lie over config.toml, lowest first.
	layers := []object{config}
	profile := cmp.Or(flagValue(r.Args, "-p", "--profile"), textAt(config, "profile"))
	layers = append(layers, objectAt(config, "profiles", profile))
	all := []object{config}
	paths, _ := filepath.Glob(filepath.Join(r.dir, "*.config.toml")) // A directory with an odd name has no profiles.
	for _, path := range paths {
		layer := r.load(filepath.Base(path))
		all = append(all, layer)
		if filepath.Base(path) == profile+".config.toml" {
			layers = append(layers, layer)
		}
	}
	active, provider := r.carryCodexProvider(layers)
	for _, layer := range all {
		r.carryCodexConfig(layer, active)
	}
	// The flags of Codex's profile define this provider, and Codex merges the two.
	if provider != nil && config != nil {
		if r.section(config, "model_providers") == nil {
			config["model_providers"] = object{}
		}
		objectAt(config, "model_providers")["paddock"] = provider
	}
	r.carryHooksAt(r.load("hooks.json"), "hooks")
	r.showDirs(false, "rules", "themes")
	r.readCodexPlugins(objectAt(config, "plugins"))
}

// flagValue returns the last value that args give to a flag, or "". short is "" for a flag that has no short form.
func flagValue(args []string, short, long string) string {
	value := ""
	for i, arg := range args {
		switch {
		case arg == "--":
			return value
		case arg == "":
		case (arg == short || arg == long) && i+1 < len(args):
			value = args[i+1]
		case strings.HasPrefix(arg, long+"="):
			value = arg[len(long)+1:]
		case short != "" && strings.HasPrefix(arg, short):
			value = strings.TrimPrefix(arg[len(short):], "=")
		}
	}
	return value
}

// carryCodexConfig adapts one file of settings. active names the provider that needs no offer.
func (r *reader) carryCodexConfig(config object, active string) {
	// These say where Codex keeps its logins and its state, and how its own sandbox works.
	for key := range strings.FieldsSeq(`cli_auth_credentials_store mcp_oauth_credentials_store forced_login_method
		forced_chatgpt_workspace_id sqlite_home log_dir openai_base_url sandbox_mode default_permissions`) {
		delete(config, key)
	}
	r.drop(config, "the sandbox sends no telemetry", "otel")
	maps.DeleteFunc(r.section(config, "projects"), func(dir string, _ any) bool { return !r.Project.has(dir) })
	r.carryServers(r.section(config, "mcp_servers"), "")
	r.carryHooksAt(config, "hooks")
	r.carryCommand(owner{name: "notify", title: "your notify setting"}, config, "notify")
	r.carryEnv(owner{title: "your shell_environment_policy"}, objectAt(config, "shell_environment_policy", "set"), "")
	r.carryCodexFiles(config)
	providers := r.section(config, "model_providers")
	for _, name := range sortedKeys(providers) {
		provider := r.section(providers, name)
		r.drop(provider, "it prints the key of the provider "+name+", which is not the one in use", "auth")
		o := owner{name: name, title: "the provider " + name, forModel: true}
		if name == active || provider["base_url"] == nil || !r.carryRemote(o, provider, "base_url") {
			closeProvider(provider, "base_url", "http_headers", "experimental_bearer_token", "query_params")
		}
	}
}

// closeProvider removes the credentials of a provider that is not granted. The provider keeps a URL, because without
// one the agent would use its default.
func closeProvider(provider object, urlKey string, credentialKeys ...string) {
	for _, key := range credentialKeys {
		delete(provider, key)
	}
	if url := textAt(provider, urlKey); strings.Contains(url, "@") || len(inCommand("", url)) > 0 {
		provider[urlKey] = closedURL
	}
}

// carryCodexFiles brings the files that settings name. Codex does not start if one of them is missing.
func (r *reader) carryCodexFiles(config object) {
	for _, key := range []string{"model_instructions_file", "experimental_compact_prompt_file", "model_catalog_json"} {
		name := textAt(config, key)
		if name == "" {
			continue
		}
		path := cmp.Or(r.absolute(name), filepath.Join(r.dir, name))
		config[key] = path
		if r.needsMount(path) && !r.showText(path) {
			r.drop(config, "its file cannot come along", key)
		}
	}
}

// carryCodexProvider hands the address and the key of the provider in use to the agent's profile. It returns the
// provider's name and its other settings.
func (r *reader) carryCodexProvider(layers []object) (name string, provider object) {
	const urlVariable, keyVariable = "OPENAI_BASE_URL", "CODEX_API_KEY"
	var openAIURL string
	for _, layer := range layers {
		name = cmp.Or(textAt(layer, "model_provider"), name)
		openAIURL = cmp.Or(textAt(layer, "openai_base_url"), openAIURL)
	}
	if name == "" || name == "openai" {
		if openAIURL != "" {
			r.give(urlVariable, openAIURL)
		}
		return name, nil
	}
	provider = object{"name": name}
	switch name {
	case "ollama":
		provider["base_url"] = "http://localhost:11434/v1"
	case "lmstudio":
		provider["base_url"] = "http://localhost:1234/v1"
	}
	for _, layer := range layers {
		maps.Copy(provider, clone(objectAt(layer, "model_providers", name)))
	}
	usesOwnKey := provider["requires_openai_auth"] == true || r.IsKey(textAt(provider, "env_key"))
	if url := textAt(provider, "base_url"); url != "" {
		r.give(urlVariable, url)
	} else if !usesOwnKey {
		r.closeRouting(urlVariable, "paddock does not know where Codex's provider "+name+" is")
	}
	if !usesOwnKey {
		// A key for OpenAI is not for this server.
		r.setKey(Key{Variable: "OPENAI_API_KEY"})
		r.setKey(Key{Variable: keyVariable, From: textAt(provider, "env_key"), Value: textAt(provider, "experimental_bearer_token")})
	}
	if auth := objectAt(provider, "auth"); auth != nil {
		r.offerKeyCommand(keyVariable, "the auth command of the provider "+name, shellLine(slices.Concat(textsAt(auth, "command"), textsAt(auth, "args"))))
	}
	for _, key := range []string{"env_key", "experimental_bearer_token", "auth"} {
		delete(provider, key)
	}
	r.out.APISecrets = r.carryHeaders(owner{name: name, title: "the provider " + name}, provider)
	closeProvider(provider, "base_url")
	return name, provider
}

// shellLine joins words into a command for sh.
func shellLine(words []string) string {
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(words, " ")
}

// readCodexPlugins brings the enabled plugins. Codex keeps NAME@MARKET in plugins/cache/MARKET/NAME/VERSION.
func (r *reader) readCodexPlugins(plugins object) {
	for _, id := range sortedKeys(plugins) {
		name, market, _ := strings.Cut(id, "@")
		dir := filepath.Join("plugins/cache", market, name)
		if objectAt(plugins, id)["enabled"] == false || !filepath.IsLocal(market) || !filepath.IsLocal(name) {
			continue
		}
		r.out.Flags = []string{"-cfeatures.plugins=true"}
		r.showDirs(true, dir)
		versions, _ := filepath.Glob(filepath.Join(r.dir, dir, "*"))
		for _, version := range versions {
			r.readPluginServers(id, version, ".mcp.json")
		}
	}
}
