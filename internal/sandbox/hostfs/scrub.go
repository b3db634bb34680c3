package hostfs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// isSecretName reports whether a file with this name is likely to hold credentials or a project's history, in whichever
// directory it is.
func isSecretName(name string) bool {
	return name == ".git" || secrets.IsToolchainSecret(name)
}

// scrubFile replaces a visible settings file that contains credentials with a copy that does not.
func (set *mountSet) scrubFile(path string) {
	text, resolved, ok := set.readSettings(path)
	if !ok || !set.visible(resolved) {
		return
	}
	clean := text
	switch filepath.Ext(path) {
	case ".xml":
		if mavenHasSecret(text) {
			clean = "<settings/>\n"
		}
	case ".sh":
		clean = scrubScript(text)
	default:
		clean = scrub(text)
	}
	if clean != text {
		set.files[resolved] = []byte(clean)
	}
}

// mavenHasSecret reports whether Maven's settings.xml contains a credential. It skips XML comments, because the stock
// file has example credentials in them.
func mavenHasSecret(text string) bool {
	for text != "" {
		var live string
		live, text, _ = strings.Cut(text, "<!--")
		_, text, _ = strings.Cut(text, "-->")
		if namesSecret(live) || strings.Contains(live, "<httpHeaders") || cleanURLs(live) != live {
			return true
		}
	}
	return false
}

// scrub removes the credentials from a settings file that has one setting per line, in any of the usual syntaxes.
func scrub(text string) string {
	var clean strings.Builder
	clean.Grow(len(text))
	for line := range strings.Lines(text) {
		line = cleanURLs(line)
		if !setsSecret(line) {
			clean.WriteString(line)
		}
	}
	return clean.String()
}

// scrubScript is like scrub for a shell script. The script must still parse, so no line is removed: a line that only
// assigns a credential assigns the empty string instead.
func scrubScript(text string) string {
	var clean strings.Builder
	clean.Grow(len(text))
	for line := range strings.Lines(cleanURLs(text)) {
		name, value, ok := strings.Cut(line, "=")
		if ok && namesSecret(name) && isPlainAssignment(name, value) {
			line = name + "=\n"
		}
		clean.WriteString(line)
	}
	return clean.String()
}

// isPlainAssignment reports whether the shell line name=value is a simple assignment that ends on that line, so that
// its value can be removed without breaking the script.
func isPlainAssignment(name, value string) bool {
	plainName := !strings.ContainsAny(name, "$[(;\"'-")
	plainValue := !strings.ContainsAny(value, "(`\\")
	quotesClosed := strings.Count(value, `"`)%2 == 0 && strings.Count(value, "'")%2 == 0
	return plainName && plainValue && quotesClosed
}

// setsSecret reports whether a line gives a value to a setting whose name suggests a credential.
func setsSecret(line string) bool {
	name, _, ok := strings.Cut(line, "=")
	if !ok {
		name, _, ok = strings.Cut(line, ": ")
	}
	// "password=" can also appear later in a line, as a mount option in fstab.
	return ok && (namesSecret(name) || strings.Contains(line, "password="))
}

// namesSecret reports whether text contains a word that suggests a credential.
func namesSecret(text string) bool {
	text = strings.ToLower(text)
	words := [...]string{"token", "password", "passphrase", "secret", "_auth", "api_key", "apikey", "access_key", "extraheader"}
	return slices.ContainsFunc(words[:], func(word string) bool { return strings.Contains(text, word) })
}

// cleanURLs drops "name:password@", and conda's "/t/TOKEN", from each URL in a text.
func cleanURLs(text string) string {
	if !strings.Contains(text, "://") {
		return text
	}
	var clean strings.Builder
	for {
		before, rest, ok := strings.Cut(text, "://")
		clean.WriteString(before)
		if !ok {
			return clean.String()
		}
		end := strings.IndexAny(rest, "/ \t\r\n\"")
		if end < 0 {
			end = len(rest)
		}
		server := rest[:end]
		if at := strings.LastIndexByte(server, '@'); at >= 0 {
			// The user name in ssh://git@host is not a secret, and is needed.
			isSSHUser := strings.HasSuffix(before, "ssh") && !strings.Contains(server[:at], ":")
			if !isSSHUser {
				server = server[at+1:]
			}
		}
		clean.WriteString("://" + server)
		text = rest[end:]
		if token, ok := strings.CutPrefix(text, "/t/"); ok {
			text = strings.TrimLeftFunc(token, func(r rune) bool { return !strings.ContainsRune("/ \t\r\n\"'", r) })
		}
	}
}
