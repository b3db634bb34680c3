package secrets

import "strings"

// Lookup returns the last value that a dotenv file assigns to a name. References to other variables are not expanded.
func Lookup(dotenv []byte, name string) (value string, ok bool) {
	doc, understood := parse(".env", dotenv, func(string) string { return "" })
	if !understood {
		return "", false
	}
	for _, f := range doc.fields {
		if f.key != name || f.commented {
			continue
		}
		value, ok = strings.ReplaceAll(f.value, "\r\n", "\n"), true
		if f.end-f.start > len(f.value) && doc.text[f.start] == '"' {
			value = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`).Replace(value)
		}
	}
	return value, ok
}

// parseDotenv reads what the dotenv libraries, Docker and a shell have in common.
// It fails on a quote that is never closed, and on a file with stray lines and no assignment.
func (d *document) parseDotenv() bool {
	assignments, strays := 0, 0
	afterStray := false
	for at := d.bodyStart(); at < len(d.text); {
		at = d.skipBlanks(at)
		end := d.lineEnd(at)
		line := d.text[at:end]
		name, valueAt := cutAssignment(line)
		// The last line of some base64 looks like an assignment of nothing.
		isPadding := afterStray && strings.Trim(line[valueAt:], "= \t") == "" && name != strings.ToUpper(name)
		afterStray = false
		switch {
		case line == "", isDeclaration(line):
		case line[0] == '#':
			d.addDotenvComment(at, end)
		case name == "" || isPadding:
			remark := d.nextPlaceholder("#")
			d.fields = append(d.fields, field{start: at, end: end, key: "#", value: line, shownValue: remark, shown: remark, ambiguous: true})
			strays++
			afterStray = true
		default:
			var closed bool
			end, closed = d.addValue(name, at+valueAt, len(d.text), false)
			if !closed {
				return false
			}
			assignments++
		}
		at = end + 1
	}
	return assignments > 0 || strays == 0
}

// cutAssignment reads "[export] NAME=" or "NAME: ", and returns where the value starts. The name is empty for any other line.
func cutAssignment(line string) (name string, valueAt int) {
	rest := trimExport(line)
	name = rest[:prefixLen(rest, func(c byte) bool { return isTokenByte(c) || c == '.' })]
	rest = strings.TrimLeft(rest[len(name):], " \t")
	if name == "" || looksGenerated(name) || !strings.HasPrefix(rest, "=") && !strings.HasPrefix(rest, ": ") {
		return "", 0
	}
	return name, len(line) - len(rest) + 1
}

func trimExport(line string) string {
	if rest, ok := strings.CutPrefix(line, "export"); ok && prefixLen(rest, isBlank) > 0 {
		return strings.TrimLeft(rest, " \t")
	}
	return line
}

// isDeclaration recognises the lines that set no value: a bare variable name, and the shell's "set -a" and "set +a".
func isDeclaration(line string) bool {
	name := strings.TrimRight(trimExport(line), " \t")
	isName := prefixLen(name, func(c byte) bool { return isUpper(c) || c == '_' }) == len(name)
	return isName && (strings.Contains(name, "_") || trimExport(line) != line) && isWordy(name) || name == "set -a" || name == "set +a"
}

// addDotenvComment treats an assignment that is commented out like a live one, so that its name stays in view.
func (d *document) addDotenvComment(start, end int) {
	at := start + prefixLen(d.text[start:end], func(c byte) bool { return c == '#' || isBlank(c) })
	name, valueAt := cutAssignment(d.text[at:end])
	if name != "" && d.text[at+valueAt-1] == '=' && strings.Trim(d.text[at+valueAt:end], "= \t") != "" {
		if _, closed := d.addValue(name, at+valueAt, end, true); closed {
			return
		}
	}
	if name != "" && name == strings.ToUpper(name) && strings.TrimSpace(d.text[at+valueAt:end]) == "" {
		return
	}
	d.addComment(start, end, "#")
}

// addValue records the value that follows an equals sign, and any comment after it. It reads no further than limit,
// and returns the end of the value's last line.
func (d *document) addValue(name string, after, limit int, commented bool) (lineEnd int, closed bool) {
	start := d.skipBlanks(after)
	rest := d.text[start:limit]
	// A quoted value or a key can span lines, and can hold what looks like a comment.
	opaque, quote := 0, ""
	switch {
	case rest != "" && strings.Contains("\"'`", rest[:1]):
		opaque, quote = closingQuote(rest)+1, rest[:1]
		if opaque == 0 {
			return 0, false
		}
	case strings.HasPrefix(rest, "-----BEGIN"):
		opaque = max(0, strings.Index(rest, "-----END"))
	}
	lineEnd = d.lineEnd(start + opaque)
	comment := start + opaque
	for comment < lineEnd && (d.text[comment] != '#' || !isBlank(d.text[comment-1])) {
		comment++
	}
	raw := strings.TrimRight(d.text[start:comment], " \t")
	f := field{start: start, end: start + len(raw), key: name, value: raw, commented: commented}
	if quote != "" && len(raw) == opaque {
		f.value = raw[1 : len(raw)-1]
		f.ambiguous = strings.Contains(f.value, `\`+quote) || strings.HasSuffix(f.value, `\`) || quote != "'" && strings.Contains(f.value, "$(")
	} else {
		quote = ""
		f.ambiguous = strings.ContainsAny(withoutReferences(raw), "\"'`({<\n\r") || strings.HasSuffix(raw, `\`)
	}
	f.ambiguous = f.ambiguous && !commented
	f.shownValue = scrubVariable(name, f.value, func() string { return d.standIn(name) })
	f.shown = quote + f.shownValue + quote
	d.fields = append(d.fields, f)
	if comment < lineEnd {
		d.addComment(comment, lineEnd, "#")
	}
	return lineEnd, true
}

// closingQuote returns the index of the quote that closes the one at the start of text, or -1.
func closingQuote(text string) int {
	quote := text[0]
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case quote:
			return i
		case '\\':
			// Programs differ on a backslash between single quotes. At the end of a line it is surely meant as itself.
			endsLine := i+2 >= len(text) || !isInLine(text[i+2])
			if quote == '"' || !endsLine {
				i++
			}
		}
	}
	return -1
}

// scrubVariable returns what a sandbox may see of a variable's value.
func scrubVariable(name, value string, standIn func() string) string {
	switch {
	case withoutReferences(value) == "":
		return value
	case isSecretName(name):
		return standIn()
	case strings.Count(value, "://") == 1:
		return scrubURL(value, standIn)
	case strings.Contains(value, "://"):
		for url := range strings.SplitSeq(value, ",") {
			url = strings.TrimSpace(url)
			if strings.Count(url, "://") != 1 || scrubURL(url, func() string { return "" }) != url {
				return standIn()
			}
		}
		return value
	case isHarmlessValue(value):
		return value
	}
	return standIn()
}
