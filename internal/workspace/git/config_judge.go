package git

import (
	"slices"
	"strings"
	"unicode"
)

// harmlessKeys lists the settings that Harmless may accept. A * stands for a subsection.
//
// A promisor remote is not among them: with one, a mere `git status` or `git log` on the host connects to its address.
const harmlessKeys = " core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.symlinks" +
	" core.precomposeunicode core.sparsecheckout core.sparsecheckoutcone core.sharedrepository core.splitindex core.untrackedcache" +
	" core.autocrlf core.eol core.safecrlf core.quotepath core.whitespace" +
	" index.sparse index.version index.skiphash feature.manyfiles" +
	" extensions.objectformat extensions.refstorage extensions.worktreeconfig extensions.relativeworktrees" +
	" remote.*.url remote.*.fetch remote.*.tagopt remote.*.prune remote.*.gh-resolved" +
	" branch.*.remote branch.*.merge branch.*.rebase branch.*.description branch.*.vscode-merge-base" +
	" submodule.*.url submodule.*.active submodule.*.branch submodule.active" +
	" user.name user.email init.defaultbranch rerere.enabled" +
	" pull.rebase pull.ff merge.ff merge.conflictstyle fetch.prune push.default push.autosetupremote push.followtags" +
	" commit.gpgsign tag.gpgsign gc.auto color.ui lfs.repositoryformatversion receive.denynonfastforwards "

// Harmless reports whether a setting runs nothing, leads git to no other file or directory, and gives a push no target of its own.
//
// The address of a remote or submodule passes if git itself speaks its protocol. To change the address of an
// existing remote does redirect a push, so a caller that lands settings over the user's must refuse that itself.
func Harmless(s Setting) bool {
	section, subsection, name := splitConfigKey(s.Key)
	pattern := section + "." + name
	if subsection != "" {
		pattern = section + ".*." + name
	}
	// Git passes the names of remotes to other commands, where one must not pass for an option.
	if !isConfigKey(s.Key) || strings.HasPrefix(subsection, ".-") || !strings.Contains(harmlessKeys, " "+pattern+" ") {
		return false
	}
	switch pattern {
	case "branch.*.description":
		return true
	case "remote.*.tagopt":
		return s.Value == "--tags" || s.Value == "--no-tags"
	case "extensions.refstorage":
		// A longer value names the directory that holds the refs.
		return s.Value == "files" || s.Value == "reftable"
	case "core.sharedrepository":
		// The other values open the repository to all users of the machine.
		return slices.Contains([]string{"0", "1", "false", "true", "umask", "group"}, s.Value)
	case "push.default":
		return s.Value != "matching"
	}
	if strings.HasPrefix(s.Value, "-") || strings.ContainsFunc(s.Value, unicode.IsControl) {
		return false
	}
	switch name {
	case "url":
		return isBuiltinTransport(s.Value)
	case "remote":
		// This can be an address or a path in place of a remote's name.
		return s.Value == "." || !strings.ContainsAny(s.Value, ":/~") && s.Value != ".."
	}
	return true
}

// isBuiltinTransport reports whether an address names no helper program, as ext::COMMAND and NAME://HOST do.
func isBuiltinTransport(address string) bool {
	_, rest := cutConfigName(address, "+-.")
	scheme := address[:len(address)-len(rest)]
	if strings.HasPrefix(rest, "://") {
		return slices.Contains([]string{"https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"}, scheme)
	}
	return !strings.HasPrefix(rest, "::")
}

// HasCredential reports whether WithoutCredentials would change or drop a setting.
func HasCredential(s Setting) bool {
	clean, keep := withoutCredential(s)
	return !keep || clean != s
}

// WithoutCredentials returns settings with the logins cut out of all URLs, and without those that hold or fetch a secret.
func WithoutCredentials(settings []Setting) []Setting {
	var kept []Setting
	for _, s := range settings {
		if clean, keep := withoutCredential(s); keep {
			kept = append(kept, clean)
		}
	}
	return kept
}

func withoutCredential(s Setting) (clean Setting, keep bool) {
	section, subsection, name := splitConfigKey(s.Key)
	if section == "credential" || isSecretConfigName(name) {
		return Setting{}, false
	}
	clean = Setting{s.Key, cutURLLogins(s.Value)}
	if subsection != "" {
		clean.Key = section + cutURLLogins(subsection) + "." + name
	}
	if name == "proxy" && !strings.Contains(clean.Value, "://") {
		// A proxy's address needs no scheme.
		clean.Value = clean.Value[strings.LastIndexByte(clean.Value, '@')+1:]
	}
	return clean, !mentionsToken(clean.Key) && !mentionsToken(clean.Value)
}

func isSecretConfigName(name string) bool {
	name = strings.ReplaceAll(name, "-", "")
	for _, part := range []string{"token", "password", "passwd", "passphrase", "secret", "apikey", "accesskey", "privatekey", "extraheader", "cookie"} {
		if strings.Contains(name, part) {
			return true
		}
	}
	return strings.HasSuffix(name, "pass") || name == "pat" || name == "auth" || name == "sslkey"
}

// mentionsToken finds a secret in free text, such as the command of an alias or a filter.
func mentionsToken(s string) bool {
	const minTokenSize = 20
	lower := strings.ToLower(s)
	for _, marker := range []string{"authorization:", "private-token:", "password=", "token=", "secret=", "--password ", "--token "} {
		if strings.Contains(lower, marker) {
			return true
		}
	}
	isSeparator := func(r rune) bool { return r != '_' && r != '-' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	for word := range strings.FieldsFuncSeq(s, isSeparator) {
		for _, prefix := range []string{"ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_", "glpat-"} {
			if strings.HasPrefix(word, prefix) && len(word) >= len(prefix)+minTokenSize {
				return true
			}
		}
	}
	return false
}

// cutURLLogins removes the credentials from each URL in a text.
func cutURLLogins(s string) string {
	var b strings.Builder
	for {
		before, rest, found := strings.Cut(s, "://")
		b.WriteString(before)
		if !found {
			return b.String()
		}
		end := strings.IndexAny(rest, " \t\r\n\"")
		if end < 0 {
			end = len(rest)
		}
		// One word can hold several URLs, as that of a proxy does which takes its target in the path.
		scheme := before
		for part := range strings.SplitSeq(rest[:end], "://") {
			b.WriteString("://" + cutURLLogin(part, strings.HasSuffix(scheme, "ssh") || strings.HasSuffix(scheme, "ssh+git")))
			scheme = part
		}
		s = rest[end:]
	}
}

// cutURLLogin takes what follows a URL's scheme. Only ssh keeps the user's name, since elsewhere that is often a token.
func cutURLLogin(address string, keepUser bool) string {
	authority, _, _ := strings.Cut(address, "/")
	at := strings.LastIndexByte(authority, '@')
	_, port, _ := strings.Cut(authority, ":")
	if at < 0 && !strings.HasPrefix(authority, "[") && strings.Trim(port, "0123456789") != "" {
		// What seems a port is a password with a slash in it.
		at = strings.LastIndexByte(address, '@')
	}
	if at >= 0 {
		user, _, _ := strings.Cut(address[:at], ":")
		address = address[at+1:]
		if keepUser {
			address = user + "@" + address
		}
	}
	path, query, _ := strings.Cut(address, "?")
	for parameter := range strings.SplitSeq(strings.ToLower(query), "&") {
		name, _, _ := strings.Cut(parameter, "=")
		if isSecretConfigName(name) || strings.HasSuffix(name, "key") || name == "sig" || strings.HasSuffix(name, "signature") {
			return path
		}
	}
	return address
}
