package secrets

import "strings"

// Lookup returns the last value that a dotenv file assigns to a name. References to other variables are not expanded.
func Lookup(dotenv []byte, name string) (value string, ok bool) {
	doc, understood := parse(".env", dotenv, func(string) string { return "" })
	if !understood {
		return "", false
	}
	for _, setting := range doc.fields {
		if setting.key != name || setting.commented {
			continue
		}
		value, ok = strings.ReplaceAll(setting.value, "\r\n", "\n"), true
		isQuoted := setting.end-setting.start > len(setting.value)
		if isQuoted && doc.text[setting.start] == '"' {
			value = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`).Replace(value)
		}
	}
	return value, ok
}

// These are the values of addValue's last argument.
const (
	liveAssignment      = false
	commentedAssignment = true
)

// parseDotenv reads the syntax that the dotenv libraries, Docker and a shell have in common. A stray line is one that it
// does not recognise. Such a line may be part of a key, so it is replaced with a comment.
// It reports false for a quote that is never closed, and for a file with stray lines and no assignment.
func (d *document) parseDotenv() bool {
	assignments, strays := 0, 0
	afterStray := false
	for at := d.bodyStart(); at < len(d.text); {
		at = d.skipBlanks(at)
		end := d.lineEnd(at)
		line := d.text[at:end]
		name, valueAt := cutAssignment(line)
		// The last line of some base64 looks like an assignment of nothing.
		assignsNothing := strings.Trim(line[valueAt:], "= \t") == ""
		isPadding := afterStray && assignsNothing && name != strings.ToUpper(name)
		afterStray = false
		switch {
		case line == "", isDeclaration(line):
			// There is nothing to hide.
		case line[0] == '#':
			d.addDotenvComment(at, end)
		case name == "" || isPadding:
			remark := d.nextPlaceholder("#")
			d.fields = append(d.fields, field{start: at, end: end, key: "#", value: line, shownValue: remark, shown: remark, ambiguous: true})
			strays++
			afterStray = true
		default:
			var closed bool
			end, closed = d.addValue(name, at+valueAt, len(d.text), liveAssignment)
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
	hasSeparator := strings.HasPrefix(rest, "=") || strings.HasPrefix(rest, ": ")
	if name == "" || !hasSeparator || looksGenerated(name) {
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
	if name == "set -a" || name == "set +a" {
		return true
	}
	// A word in capitals could be a secret, unless an underscore or "export" shows that it is a variable.
	isExported := trimExport(line) != line
	looksLikeVariable := isExported || strings.Contains(name, "_")
	return looksLikeVariable && consistsOf(name, isUpperOrUnderscore) && isWordy(name)
}

// addDotenvComment treats an assignment that is commented out like a live one, so that its name stays in view.
func (d *document) addDotenvComment(start, end int) {
	at := start + prefixLen(d.text[start:end], func(c byte) bool { return c == '#' || isBlank(c) })
	name, valueAt := cutAssignment(d.text[at:end])
	value := d.text[at+valueAt : end]
	// "NAME: text" is more likely to be prose, so only an equals sign counts here.
	usesEquals := name != "" && d.text[at+valueAt-1] == '='
	if usesEquals && strings.Trim(value, "= \t") != "" {
		if _, closed := d.addValue(name, at+valueAt, end, commentedAssignment); closed {
			return
		}
	}
	isVariable := name != "" && name == strings.ToUpper(name)
	if isVariable && strings.TrimSpace(value) == "" {
		return // A line such as "# API_KEY=" has nothing to hide.
	}
	d.addComment(start, end, "#")
}

// addValue records the value that starts at or after the offset after, and any comment that follows it. A quote must
// close before the offset limit, or closed is false. lineEnd is the end of the value's last line.
func (d *document) addValue(name string, after, limit int, commented bool) (lineEnd int, closed bool) {
	start := d.skipBlanks(after)
	rest := d.text[start:limit]
	// A quoted value or a PEM key can span lines, and can hold what looks like a comment. opaque is the length of that
	// part, in which no comment is looked for.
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
	comment := d.commentStart(start+opaque, lineEnd)
	raw := strings.TrimRight(d.text[start:comment], " \t")
	setting := field{start: start, end: start + len(raw), key: name, value: raw, commented: commented}
	if quote != "" && len(raw) == opaque {
		setting.value = raw[1 : len(raw)-1]
		// Programs disagree on where such a value ends.
		escapesQuote := strings.Contains(setting.value, `\`+quote) || strings.HasSuffix(setting.value, `\`)
		runsCommand := quote != "'" && strings.Contains(setting.value, "$(")
		setting.ambiguous = escapesQuote || runsCommand
	} else {
		quote = ""
		// A shell would read on after an open quote or bracket, a here-document, or a backslash at the end.
		hasShellSyntax := strings.ContainsAny(withoutReferences(raw), "\"'`({<\n\r")
		setting.ambiguous = hasShellSyntax || strings.HasSuffix(raw, `\`)
	}
	setting.ambiguous = setting.ambiguous && !commented
	setting.shownValue = scrubVariable(name, setting.value, func() string { return d.standIn(name) })
	setting.shown = quote + setting.shownValue + quote
	d.fields = append(d.fields, setting)
	if comment < lineEnd {
		d.addComment(comment, lineEnd, "#")
	}
	return lineEnd, true
}

// commentStart returns the offset of the first # from start on that follows a blank, or end if there is none.
func (d *document) commentStart(start, end int) int {
	for at := start; at < end; at++ {
		if d.text[at] == '#' && isBlank(d.text[at-1]) {
			return at
		}
	}
	return end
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
		// A list of URLs is shown only if none of them holds a secret.
		for url := range strings.SplitSeq(value, ",") {
			url = strings.TrimSpace(url)
			if strings.Count(url, "://") != 1 || urlHoldsSecret(url) {
				return standIn()
			}
		}
		return value
	case isHarmlessValue(value):
		return value
	}
	return standIn()
}
