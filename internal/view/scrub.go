package view

import (
	"path/filepath"
	"strings"
)

// secretNames match files that hold credentials or a project's history, wherever they turn up.
const secretNames = `.env .env.* *.env .envrc .npmrc .yarnrc .yarnrc.yml .netrc .pypirc .pgpass .git-credentials
	.git .ssh .aws .kube .gnupg credentials credentials.* secrets secrets.* *.key id_rsa id_ecdsa id_ed25519`

func secretName(name string) bool {
	// Go keeps its defaults there.
	if name == "go.env" {
		return false
	}
	for pattern := range strings.FieldsSeq(secretNames) {
		if before, after, wild := strings.Cut(pattern, "*"); name == pattern ||
			wild && strings.HasPrefix(name, before) && strings.HasSuffix(name, after) {
			return true
		}
	}
	return false
}

// scrub replaces a visible settings file with a copy, if it has credentials to leave out.
func (t *tree) scrub(path string) {
	text, resolved, ok := t.read(path)
	if !ok || !t.visible(resolved) {
		return
	}
	switch clean := scrub(text); {
	case clean == text:
	case filepath.Ext(path) == ".xml":
		// An element can span lines, so the file is not safe with some of them gone.
		t.files[resolved] = []byte("<settings/>\n")
	default:
		t.files[resolved] = []byte(clean)
	}
}

// scrub takes the credentials out of a file of settings, one a line, in any of the usual syntaxes.
func scrub(text string) string {
	var clean strings.Builder
	clean.Grow(len(text))
	inComment := false
	for line := range strings.Lines(text) {
		// Maven's stock settings show made-up passwords in comments.
		trimmed := strings.TrimSpace(line)
		inComment = (inComment || strings.HasPrefix(trimmed, "<!--")) && !strings.Contains(line, "-->")
		line = withoutUserinfo(line)
		switch {
		case inComment || !setsSecret(line):
			clean.WriteString(line)
		case strings.HasPrefix(trimmed, "export "):
			// It may be the only command in its branch of a script.
			clean.WriteString(":\n")
		}
	}
	return clean.String()
}

// setsSecret reports whether a line gives a value to a setting whose name suggests a credential.
func setsSecret(line string) bool {
	line = strings.TrimSpace(line)
	end := strings.IndexAny(line, "=>")
	if colon := strings.Index(line, ": "); colon >= 0 && (end < 0 || colon < end) {
		end = colon
	}
	if end < 0 {
		return false
	}
	name := strings.ToLower(line[:end])
	if strings.HasPrefix(name, "<") || strings.Contains(line, "password=") {
		name = strings.ToLower(line)
	}
	for word := range strings.FieldsSeq("token password passphrase secret _auth api_key apikey access_key extraheader") {
		if strings.Contains(name, word) {
			return true
		}
	}
	return false
}

// withoutUserinfo drops "name:password@" from each URL in a line.
func withoutUserinfo(line string) string {
	var done string
	for {
		before, rest, ok := strings.Cut(line, "://")
		if !ok {
			return done + line
		}
		end := strings.IndexAny(rest, "/ \t\r\n\"'")
		if end < 0 {
			end = len(rest)
		}
		// The name in ssh://git@host is no secret, and is needed.
		if at := strings.LastIndexByte(rest[:end], '@'); at >= 0 && (!strings.HasSuffix(before, "ssh") || strings.Contains(rest[:at], ":")) {
			rest = rest[at+1:]
		}
		done, line = done+before+"://", rest
	}
}
