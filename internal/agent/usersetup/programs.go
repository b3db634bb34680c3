package usersetup

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

var urlPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`https://[^\s"'<>]+`) })

// carryProgram adapts an MCP server that the agent starts itself, and reports whether it can run inside.
func (r *reader) carryProgram(o owner, server object) bool {
	words := slices.Concat(textsAt(server, "command"), textsAt(server, "args"))
	if len(words) > 0 && slices.Contains([]string{"docker", "podman"}, filepath.Base(words[0])) {
		r.leaveOut("%s: it runs in a container, and the sandbox cannot reach your engine", o.title)
		return false
	}
	if !o.inPlugin {
		r.showServer(o, words, textAt(server, "cwd"))
	}
	env := r.section(server, "env")
	if env == nil {
		env = r.section(server, "environment")
	}
	texts := slices.Clone(words)
	for _, name := range sortedKeys(env) {
		texts = append(texts, textAt(env, name))
	}
	soleURL := r.soleURL(texts)
	r.carryEnv(o, env, soleURL)
	for _, variable := range textsAt(server, "env_vars") {
		r.carryReference(o, variable, variable, cmp.Or(r.hostFor(variable, env), soleURL))
	}
	for _, key := range []string{"command", "args"} {
		r.carryWords(o, server, key, soleURL)
	}
	return true
}

// carryHooks adapts every command and URL below value, which is a hook, a status line or a table of them. It returns
// value without the hooks that cannot work, and reports whether anything remains.
func (r *reader) carryHooks(o owner, value any) (any, bool) {
	switch value := value.(type) {
	case []any:
		kept := []any{}
		for _, item := range value {
			if item, ok := r.carryHooks(o, item); ok {
				kept = append(kept, item)
			}
		}
		return kept, true
	case object:
		if value["type"] == "http" {
			return value, r.carryRemote(o, value, "url")
		}
		for _, key := range sortedKeys(value) {
			switch key {
			case "command", "args":
				r.carryCommand(o, value, key)
			case "env", "environment":
				r.carryEnv(o, r.section(value, key), "")
			default:
				value[key], _ = r.carryHooks(o, value[key])
			}
		}
	}
	return value, true
}

// carryHooksAt calls carryHooks for each of the keys that settings has.
func (r *reader) carryHooksAt(settings object, keys ...string) {
	for _, key := range keys {
		if settings[key] != nil {
			settings[key], _ = r.carryHooks(owner{name: key, title: "your " + key + " setting"}, settings[key])
		}
	}
}

// carryCommand brings the scripts that the command at key names, and takes its credentials out.
func (r *reader) carryCommand(o owner, settings object, key string) {
	texts := textsAt(settings, key)
	for _, text := range texts {
		r.showScripts(o, text)
	}
	r.carryWords(o, settings, key, r.soleURL(texts))
}

// soleURL returns the one https server that texts name, or "" if they name none or several.
func (r *reader) soleURL(texts []string) string {
	text := r.expand(strings.Join(texts, " "))
	// The URL that a program is installed from says nothing of where its credentials go.
	for sign := range strings.FieldsSeq("git+ .tgz .whl --from --index --extra-index --registry") {
		if strings.Contains(text, sign) {
			return ""
		}
	}
	var servers []string
	for _, match := range urlPattern().FindAllString(text, -1) {
		server, _, _ := strings.Cut(strings.TrimPrefix(match, "https://"), "/")
		server, _, _ = strings.Cut(server, "?")
		servers = append(servers, "https://"+server)
	}
	servers = slices.Compact(servers)
	if len(servers) != 1 {
		return ""
	}
	return servers[0]
}

// carryWords puts stand-ins in place of the credentials in the command, or the list of arguments, at key. server is
// the URL that the command talks to, if that is known.
func (r *reader) carryWords(o owner, settings object, key, server string) {
	previous := ""
	hasCredential := false
	_, isList := settings[key].([]any)
	carry := func(text string) string {
		// The agent's directory is at its usual place inside, so its variable is not set there.
		if dir := r.Host.Getenv("CLAUDE_CONFIG_DIR"); dir != "" && !o.inPlugin {
			text = strings.NewReplacer("${CLAUDE_CONFIG_DIR}", dir, "$CLAUDE_CONFIG_DIR", dir).Replace(text)
		}
		for _, variable := range references(text) {
			r.carryReference(o, variable, receivingFlag(previous, text), cmp.Or(r.hostFor(variable, nil), server))
		}
		found := inCommand(previous, text)
		if isList && len(found) == 0 && isOpaque(text) {
			found = []string{withoutFlag(text)}
		}
		previous = text
		for _, value := range found {
			hasCredential = true
			inURL := slices.ContainsFunc(strings.Fields(text), func(word string) bool {
				return strings.Contains(word, "://") && strings.Contains(word, value)
			})
			name := r.nameSecret(value, r.Agent, o.name, "token")
			text = strings.ReplaceAll(text, value, placeholder(name))
			if inURL {
				r.leaveOut("a credential of %s: %v", o.title, errCredentialInURL)
			} else if !o.inPlugin {
				r.bind(o, name, value, server)
			}
		}
		return text
	}
	switch value := settings[key].(type) {
	case string:
		settings[key] = carry(value)
	case []any:
		for i, item := range value {
			if text, ok := item.(string); ok {
				value[i] = carry(text)
			}
		}
	}
	if server != "" && !hasCredential && slices.ContainsFunc(textsAt(settings, key), urlPattern().MatchString) {
		r.offerHost(o, server)
	}
}

// receivingFlag returns the flag whose value is in an argument, or "". previous is the argument before it.
func receivingFlag(previous, argument string) string {
	for _, word := range []string{argument, previous} {
		if strings.HasPrefix(word, "-") {
			flag, _, _ := strings.Cut(word, "=")
			return flag
		}
	}
	return ""
}

// withoutFlag returns the value in --FLAG=VALUE, and any other argument as it is.
func withoutFlag(argument string) string {
	_, value, _ := strings.Cut(argument, "=")
	if strings.HasPrefix(argument, "-") && value != "" {
		return value
	}
	return argument
}

// offerHost offers the server that a command names.
func (r *reader) offerHost(o owner, server string) {
	g, _, err := r.grantFor(o, server)
	if err == nil && g.Route == nil {
		r.grant(g)
	}
}

// carryEnv puts stand-ins in place of the credentials in a table of variables, and removes those that have no secret.
// server is the URL that the owner talks to, if that is known.
func (r *reader) carryEnv(o owner, env object, server string) {
	before := clone(env)
	for _, variable := range sortedKeys(env) {
		value := variableAt(env, variable)
		target := cmp.Or(r.hostFor(variable, before), server)
		switch {
		case isNetworkVariable(variable):
			r.drop(env, "the sandbox has its own proxy and certificates; export it for paddock instead", variable)
		case !isCredential(variable, literalPart(value)):
			for _, reference := range references(value) {
				r.carryReference(o, reference, variable, target)
			}
		case o.inPlugin:
		case strings.Contains(value, "://"):
			r.remember(value)
			delete(env, variable)
			r.leaveOut("%s of %s: %v", variable, o.title, errCredentialInURL)
		default:
			scheme, token := splitScheme(r.expand(value))
			name := r.nameVariable(o, variable, token)
			env[variable] = scheme + placeholder(name)
			if !r.bind(o, name, token, target) {
				delete(env, variable)
			}
		}
	}
}

// nameVariable names the secret for a variable's value. The agent's own variables keep their names.
func (r *reader) nameVariable(o owner, variable, value string) string {
	if o.name == "" {
		return r.nameSecret(value, variable)
	}
	return r.nameSecret(value, r.Agent, o.name, variable)
}

// carryReference handles a variable of the host's that a program is given. receiver is the name under which the
// program gets its value, which may say more than the variable's own.
func (r *reader) carryReference(o owner, variable, receiver, server string) {
	value := r.getenv(variable)
	switch {
	case r.IsKey(variable):
		// It holds a stand-in inside if the agent uses it.
	case isSystemVariable(variable):
	case isCredential(variable, value), secrets.IsSecretName(receiver) && isCredential(receiver, value):
		r.remember(value)
		r.bind(o, variable, value, server)
	default:
		r.passVariable(variable)
	}
}

// hostFor returns the URL of the server that a variable's credential is for, or "". A neighbour such as GITLAB_API_URL
// beside GITLAB_TOKEN says more than the variable's name does.
func (r *reader) hostFor(variable string, env object) string {
	vendor, _, _ := strings.Cut(variable, "_")
	for _, name := range sortedKeys(env) {
		isAddress := strings.HasSuffix(name, "_URL") || strings.HasSuffix(name, "_HOST") || strings.HasSuffix(name, "_ENDPOINT")
		if isAddress && strings.HasPrefix(name, vendor+"_") {
			address := r.expand(textAt(env, name))
			if !strings.Contains(address, "://") {
				address = "https://" + address
			}
			return address
		}
	}
	if known := knownHost(variable); known != "" {
		return "https://" + known
	}
	return ""
}

// bind offers to make a credential a secret for server. If no server is known, it names the flag that would bring the
// credential. It reports whether the secret exists inside.
func (r *reader) bind(o owner, name, value, server string) bool {
	r.out.Unbound[name] = value
	if slices.Contains(r.Bound, name) {
		return true
	}
	g, _, err := r.grantFor(o, server)
	// A program is told the server's own address, so a route would not help it.
	if err == nil && g.Route == nil {
		g.Text += ", with its credential (" + name + "), which stays outside"
		g.Secrets = []spec.Secret{newSecret(name, value, g.Address)}
		return r.grant(g)
	}
	isOffered := slices.ContainsFunc(r.out.Grants, func(g Grant) bool {
		return slices.ContainsFunc(g.Secrets, func(s spec.Secret) bool { return s.Name == name })
	})
	if !isOffered {
		r.leaveOut("a credential of %s, since its host is not known; bring it with --secret %s@HOST", o.title, name)
	}
	return false
}
