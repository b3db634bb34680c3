package secrets

import "strings"

// IsSecretName reports whether a variable, a header or a setting of this name is likely to hold a credential.
func IsSecretName(name string) bool { return isSecretName(name) }

// LooksGenerated reports whether text holds a value that no person made up, such as a token.
func LooksGenerated(text string) bool { return looksGenerated(text) }

// IsHarmless reports whether a dotenv file would show a value as it is, under a name that says nothing.
func IsHarmless(value string) bool { return scrubVariable("", value, marker) == value }

// IsDotenv reports whether a slash path, folded to lower case, is that of a dotenv file.
func IsDotenv(foldedPath string) bool { return isDotenv(split(foldedPath)) }

// InCommand returns the credentials in a command line, an argument or a URL, in order. previous is the argument that
// came before text, such as "--token", or "".
func InCommand(previous, text string) []string {
	const mark = "\x00"
	d := document{standIn: func(string) string { return mark }}
	kept := strings.Split(d.scrubWords("", previous, text), mark)
	if len(kept) == 1 {
		return nil
	}
	// The credentials are what lies between the pieces that were kept.
	rest, hasStart := strings.CutPrefix(text, kept[0])
	rest, hasEnd := strings.CutSuffix(rest, kept[len(kept)-1])
	if !hasStart || !hasEnd || strings.Contains(text, mark) {
		return []string{text}
	}
	var found []string
	for _, piece := range kept[1 : len(kept)-1] {
		value, after, ok := strings.Cut(rest, piece)
		// If the piece also occurs within a credential, it is unclear where that ends.
		if !ok || value == "" || strings.Count(rest, piece) > strings.Count(strings.Join(kept[len(found)+1:len(kept)-1], mark), piece) {
			break
		}
		found, rest = append(found, value), after
	}
	if rest == "" {
		return []string{text}
	}
	return append(found, rest)
}
