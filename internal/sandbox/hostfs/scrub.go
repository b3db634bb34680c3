package hostfs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/workspace/secrets"
)

// secretName reports whether a file of this name holds credentials or a project's history, wherever it turns up.
func secretName(name string) bool {
	return name == ".git" || secrets.NearTools(name)
}

// scrub replaces a visible settings file with a copy, if it has credentials to leave out.
func (t *tree) scrub(path string) {
	text, resolved, ok := t.read(path)
	if !ok || !t.visible(resolved) {
		return
	}
	clean := text
	switch filepath.Ext(path) {
	case ".xml":
		if mavenSecret(text) {
			clean = "<settings/>\n"
		}
	case ".sh":
		clean = scrubScript(text)
	default:
		clean = scrub(text)
	}
	if clean != text {
		t.files[resolved] = []byte(clean)
	}
}

// mavenSecret reports whether Maven's settings hold a credential. The stock file shows made-up ones in comments.
func mavenSecret(text string) bool {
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

// scrub takes the credentials out of a file of settings, one a line, in any of the usual syntaxes.
func scrub(text string) string {
	var clean strings.Builder
	clean.Grow(len(text))
	for line := range strings.Lines(text) {
		if line = cleanURLs(line); !setsSecret(line) {
			clean.WriteString(line)
		}
	}
	return clean.String()
}

// scrubScript is scrub for a shell script, which must still parse: a line that only sets a credential sets it to nothing.
func scrubScript(text string) string {
	var clean strings.Builder
	clean.Grow(len(text))
	for line := range strings.Lines(cleanURLs(text)) {
		name, value, ok := strings.Cut(line, "=")
		if ok && namesSecret(name) && !strings.ContainsAny(name, "$[(;\"'-") && !strings.ContainsAny(value, "(`\\") &&
			strings.Count(value, `"`)%2 == 0 && strings.Count(value, "'")%2 == 0 {
			line = name + "=\n"
		}
		clean.WriteString(line)
	}
	return clean.String()
}

// setsSecret reports whether a line gives a value to a setting whose name suggests a credential.
func setsSecret(line string) bool {
	name, _, ok := strings.Cut(line, "=")
	if !ok {
		name, _, ok = strings.Cut(line, ": ")
	}
	// The second form is an option of a mount.
	return ok && (namesSecret(name) || strings.Contains(line, "password="))
}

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
		// The name in ssh://git@host is no secret, and is needed.
		if at := strings.LastIndexByte(server, '@'); at >= 0 && (!strings.HasSuffix(before, "ssh") || strings.Contains(server[:at], ":")) {
			server = server[at+1:]
		}
		clean.WriteString("://" + server)
		text = rest[end:]
		if token, ok := strings.CutPrefix(text, "/t/"); ok {
			text = strings.TrimLeftFunc(token, func(r rune) bool { return !strings.ContainsRune("/ \t\r\n\"'", r) })
		}
	}
}
